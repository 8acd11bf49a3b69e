from playground.backends.nvidia.tiles.expand_networks import ExpandNetworks


def test_a_sort_of_four_takes_three_steps(check_pass):
    check_pass(ExpandNetworks(), """
        func.func private @pg_sort_4xi32(vector<4xi32>) -> vector<4xi32>
        gpu.func @k(%keys: vector<4xi32>) kernel {
          %sorted = func.call @pg_sort_4xi32(%keys) : (vector<4xi32>) -> vector<4xi32>
          gpu.return
        }
        // CHECK-NOT: pg_sort
        // CHECK: vector.extract {{.*}}pg.first = 1
        // CHECK: vector.extract {{.*}}pg.first = 3
        // CHECK: vector.extract {{.*}}pg.first = 1
        // CHECK-NOT: vector.extract
    """)  # fmt: skip


def test_a_scan_of_two_combines_the_first_element_into_the_second(check_pass):
    check_pass(ExpandNetworks(), """
        gpu.func @k(%tile: vector<2xf32>) kernel {
          %scanned = scf.execute_region -> vector<2xf32> {
            %left, %right = builtin.unrealized_conversion_cast %tile : vector<2xf32> to f32, f32
            %product = arith.mulf %left, %right : f32
            %result = builtin.unrealized_conversion_cast %product : f32 to vector<2xf32>
            scf.yield %result : vector<2xf32>
          } {pg.each = array<i64: 2>, pg.scan_axis = 0}
          gpu.return
        }
        // CHECK: arith.mulf {{.*}} : vector<1x2x1x1xf32>
        // CHECK-NEXT: vector.broadcast
        // CHECK-NEXT: arith.select
        // CHECK-NOT: pg.scan_axis
    """)  # fmt: skip
