"""Communication between the processes of the service. None of it is visible to clients."""
