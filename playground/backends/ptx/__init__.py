"""The ptx target: compiles as cuda does, and simulates the text that the driver would get."""
