"""The sensor ring: eight magnetometers behind an I2C multiplexer."""
