"""The real service on emulated devices, with an emulated robot and steel plate."""
