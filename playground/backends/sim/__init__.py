"""The sim target: reads thread-level MLIR into a program for the engine in `playground.sim`."""
