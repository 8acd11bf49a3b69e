"""The cuda target: PTX, loaded and launched through the driver."""
