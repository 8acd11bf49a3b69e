"""Launches of someone else's PTX, on the GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

from playground.backends.abi import Array, Job, foreign_values
from playground.backends.nvidia.driver import launch_queue, tensor_maps
from playground.backends.nvidia.driver.function import Entry
from playground.backends.nvidia.driver.memory import Memory
from playground.backends.nvidia.launch import Launcher
from playground.errors import LaunchError
from playground.sim.hardware.tensor_maps import MAP_BYTES


class ForeignLauncher(Launcher):
    """For one job, since each has arrays in its own places. Any of them may be written."""

    def __init__(self, entry: Entry, job: Job, parameter_bytes: Sequence[int]) -> None:
        arrays = {k: each for k, each in enumerate(job.arguments) if isinstance(each, Array)}
        written = {k for k, each in arrays.items() if not each.readonly}
        super().__init__(list(arrays), written, [f"args[{k}]" for k in range(len(job.arguments))])
        self._entry, self._arrays = entry, arrays
        # Room for each tensor map that the kernel takes a pointer to.
        self._map_memory = {
            each.slot: Memory(MAP_BYTES)
            for each in job.tensor_maps
            if parameter_bytes[each.slot] == 8
        }

    def _starter(self, job: Job, record: int, stream: int) -> Callable[[], None]:
        for number, array in self._arrays.items():
            if job.arguments[number].strides != array.strides:
                raise LaunchError(
                    f"argument {number} is too sparse a view to be copied to the GPU as it lies",
                    "pass a .copy() of it, with that copy's strides",
                )
        maps = [tensor_maps.encode_bytes(job.arguments[x.slot], x) for x in job.tensor_maps]
        values = [ctypes.create_string_buffer(each) for each in foreign_values(job, maps)]
        for slot, room in self._map_memory.items():
            launch_queue.upload(room.address, ctypes.addressof(values[slot]), MAP_BYTES)
            values[slot] = ctypes.create_string_buffer(room.address.to_bytes(8, "little"))

        def start() -> None:
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            self._entry.launch(job, ctypes.addressof(pointers) if values else 0, stream)

        return start
