"""Run by `scripts/lint includes`."""

import graphlib
import unittest

from check_includes import SUBFOLDER_USES, USES, fault


class CheckIncludes(unittest.TestCase):
    def test_each_order_runs_one_way(self) -> None:
        for uses in (USES, *SUBFOLDER_USES.values()):
            self.assertCountEqual(graphlib.TopologicalSorter(uses).static_order(), uses)

    def test_allows(self) -> None:
        for path, header in (
            ("codegen/plan/a.cpp", "dsl/ir.h"),
            ("codegen/plan/a.cpp", "codegen/passes/b.h"),
            ("autoscheduler/spaces/gpu/a.cpp", "autoscheduler/partition/b.h"),
            ("autoscheduler/spaces/gpu/a.cpp", "autoscheduler/spaces/b.h"),
            ("autoscheduler/spaces/a.cpp", "autoscheduler/spaces/cpu/b.h"),
            ("runtime/a.cpp", "runtime/opencl/b.h"),
            ("tests/runtime/a.cpp", "runtime/cpu/b.h"),
        ):
            self.assertIsNone(fault(path, header), path)

    def test_refuses(self) -> None:
        for path, header, reason in (
            ("dsl/a.cpp", "weft/schedule.h", "dsl/ may not use schedules/"),
            ("runtime/cpu/a.cpp", "fmt/format.h", "runtime/ must build without that library"),
            ("samples/a.cpp", "dsl/ir.h", "samples/ may use only the public headers"),
            ("runtime/cpu/a.cpp", "runtime/opencl/b.h", "runtime/cpu/ may not use runtime/opencl/"),
            ("runtime/opencl/a.h", "runtime/cpu/b.h", "runtime/opencl/ may not use runtime/cpu/"),
            ("runtime/unlisted/a.h", "runtime/cpu/b.h", "runtime/unlisted/ may not use runtime/cpu/"),
            ("autoscheduler/partition/a.h", "autoscheduler/spaces/gpu/b.h", "may not use autoscheduler/spaces/"),
            ("autoscheduler/spaces/cpu/a.h", "autoscheduler/spaces/gpu/b.h", "may not use autoscheduler/spaces/gpu/"),
        ):
            self.assertIn(reason, fault(path, header) or "", path)


if __name__ == "__main__":
    unittest.main()
