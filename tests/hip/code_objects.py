"""Reads the AMD machine code in a program, with LLVM's tools."""

import dataclasses
import re
import struct
import subprocess

BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
MOST_LDS = 64 << 10


@dataclasses.dataclass
class Kernel:
    target: str
    name: str
    notes: dict
    instructions: set

    def faults(self):
        """What a matrix kernel must not have."""
        matrix = "v_wmma_f32" if self.target.startswith("gfx11") else "v_mfma_f32"
        lanes = 32 if self.target.startswith("gfx11") else 64
        spills = ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size")
        found = {
            "spills": any(self.notes[key] for key in spills),
            "too much LDS": self.notes["group_segment_fixed_size"] > MOST_LDS,
            "no matrix instruction": not any(name.startswith(matrix) for name in self.instructions),
            "another wave size": self.notes["wavefront_size"] != lanes,
        }
        return [fault for fault, present in found.items() if present]


def code_objects(program):
    """Each target's name and ELF file. See Clang's "Offload Bundler" for the layout."""
    data = program.read_bytes()
    for match in re.finditer(BUNDLE, data):
        (count,), at = struct.unpack_from("<Q", data, match.end()), match.end() + 8
        for _ in range(count):
            offset, size, length = struct.unpack_from("<3Q", data, at)
            name, at = data[at + 24 : at + 24 + length].decode(), at + 24 + length
            if "amdgcn" in name:
                yield name.rpartition("-")[2], data[match.start() + offset :][:size]


def kernels_of(program, llvm, scratch):
    def read(tool, option):
        return subprocess.run([llvm / tool, option, file], capture_output=True, text=True, check=True).stdout

    file = scratch / "code_object"
    for target, content in code_objects(program):
        file.write_bytes(content)
        _, *parts = re.split(r"^[0-9a-f]{16} <(\S+)>:$", read("llvm-objdump", "-d"), flags=re.M)
        code = dict(zip(parts[::2], parts[1::2]))
        for entry in re.split(r"^  - ", read("llvm-readelf", "--notes"), flags=re.M):
            if name := re.search(r"^    \.name: +(\S+)", entry, re.M):
                notes = {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", entry, re.M)}
                yield Kernel(target, name[1], notes, set(re.findall(r"^\t(\w+)", code[name[1]], re.M)))
