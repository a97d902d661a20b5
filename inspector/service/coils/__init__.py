"""Control of the coils: leases, the guard, the duty cycle limit, looks, and switching off."""
