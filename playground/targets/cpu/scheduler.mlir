// What each of the CPU's cores runs. It takes blocks from a counter that all of them share, and
// runs each block's gangs in rounds: a round takes every gang to its next barrier, or to its end.
// launch.py fills in the `plan` and the `core` records, and names their words.

// One gang, from where `state` says. It returns the state to resume from, or -1 when it is done.
func.func private @pg_gang(
    !llvm.ptr, !llvm.ptr, !llvm.ptr<3>, !llvm.ptr, !llvm.ptr<5>, !llvm.ptr, !llvm.ptr,
    i32, i32, i32, i32, i32, i32, i32) -> i32

func.func private @clock_gettime(i32, !llvm.ptr) -> i32

func.func private @pg_nanoseconds() -> i64 {
  %one = arith.constant 1 : i64
  %wall_clock = arith.constant 0 : i32  // The only clock with the same number on Linux and macOS.
  %billion = arith.constant 1000000000 : i64
  %time = llvm.alloca %one x !llvm.array<2 x i64> : (i64) -> !llvm.ptr
  %failed = func.call @clock_gettime(%wall_clock, %time) : (i32, !llvm.ptr) -> i32
  %fraction_at = llvm.getelementptr %time[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %seconds = llvm.load %time : !llvm.ptr -> i64
  %fraction = llvm.load %fraction_at : !llvm.ptr -> i64
  %whole = arith.muli %seconds, %billion : i64
  %now = arith.addi %whole, %fraction : i64
  return %now : i64
}

// Called when the fuel runs out. On the launching thread it calls back into Python, 50 us into the
// launch and then every 20 ms. That wakes the other cores, and lets Python notice an Interrupt.
func.func private @pg_tick(%core: !llvm.ptr) attributes {passthrough = ["noinline", "cold"]} {
  %null = llvm.mlir.zero : !llvm.ptr
  %heartbeat = llvm.load %core : !llvm.ptr -> !llvm.ptr
  %launched_here = llvm.icmp "ne" %heartbeat, %null : !llvm.ptr
  scf.if %launched_here {
    %interval = arith.constant 20000000 : i64
    %last_at = llvm.getelementptr %core[1] : (!llvm.ptr) -> !llvm.ptr, i64
    %last = llvm.load %last_at : !llvm.ptr -> i64
    %now = func.call @pg_nanoseconds() : () -> i64
    %since = arith.subi %now, %last : i64
    %due = arith.cmpi uge, %since, %interval : i64
    scf.if %due {
      llvm.store %now, %last_at : i64, !llvm.ptr
      llvm.call %heartbeat() : !llvm.ptr, () -> ()
    }
  }
  return
}

// Burns fuel, and says whether it has run out, in which case it ticks and fills up again.
func.func private @pg_burn(%core: !llvm.ptr, %fuel: !llvm.ptr, %amount: i32) -> i1 {
  %zero = arith.constant 0 : i32
  %full = arith.constant 1024 : i32
  %had = llvm.load %fuel : !llvm.ptr -> i32
  %left = arith.subi %had, %amount : i32
  %empty = arith.cmpi sle, %left, %zero : i32
  llvm.store %left, %fuel : i32, !llvm.ptr
  scf.if %empty {
    func.call @pg_tick(%core) : (!llvm.ptr) -> ()
    llvm.store %full, %fuel : i32, !llvm.ptr
  }
  return %empty : i1
}

func.func private @pg_word(%record: !llvm.ptr, %index: i32) -> i64 {
  %at = llvm.getelementptr %record[%index] : (!llvm.ptr, i32) -> !llvm.ptr, i64
  %word = llvm.load %at : !llvm.ptr -> i64
  return %word : i64
}

func.func private @pg_block(%plan: !llvm.ptr, %arguments: !llvm.ptr, %core: !llvm.ptr, %fuel: !llvm.ptr, %block: i64) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c6 = arith.constant 6 : i32
  %c7 = arith.constant 7 : i32
  %c8 = arith.constant 8 : i32
  %c9 = arith.constant 9 : i32
  %c10 = arith.constant 10 : i32
  %c11 = arith.constant 11 : i32
  %c12 = arith.constant 12 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %true = arith.constant true
  %false = arith.constant false
  %grid_x = func.call @pg_word(%plan, %c0) : (!llvm.ptr, i32) -> i64
  %grid_y = func.call @pg_word(%plan, %c1) : (!llvm.ptr, i32) -> i64
  %gangs = func.call @pg_word(%plan, %c6) : (!llvm.ptr, i32) -> i64
  %wide_lanes = func.call @pg_word(%plan, %c7) : (!llvm.ptr, i32) -> i64
  %wide_width = func.call @pg_word(%plan, %c8) : (!llvm.ptr, i32) -> i64
  %wide_height = func.call @pg_word(%plan, %c9) : (!llvm.ptr, i32) -> i64
  %frames_offset = func.call @pg_word(%plan, %c10) : (!llvm.ptr, i32) -> i64
  %frame_stride = func.call @pg_word(%plan, %c11) : (!llvm.ptr, i32) -> i64
  %registers_offset = func.call @pg_word(%plan, %c12) : (!llvm.ptr, i32) -> i64
  %lanes = arith.trunci %wide_lanes : i64 to i32
  %width = arith.trunci %wide_width : i64 to i32
  %height = arith.trunci %wide_height : i64 to i32
  %row = arith.divui %block, %grid_x : i64
  %wide_x = arith.remui %block, %grid_x : i64
  %wide_y = arith.remui %row, %grid_y : i64
  %wide_z = arith.divui %row, %grid_y : i64
  %block_x = arith.trunci %wide_x : i64 to i32
  %block_y = arith.trunci %wide_y : i64 to i32
  %block_z = arith.trunci %wide_z : i64 to i32
  %states = llvm.getelementptr %core[64] : (!llvm.ptr) -> !llvm.ptr, i8
  %pool = llvm.getelementptr %core[4224] : (!llvm.ptr) -> !llvm.ptr, i8
  %shared = llvm.addrspacecast %pool : !llvm.ptr to !llvm.ptr<3>
  %frames = llvm.getelementptr %core[%frames_offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  scf.while (%first_round = %true) : (i1) -> () {
    %after:4 = scf.for %gang = %zero to %gangs step %one
        iter_args(%waiting = %false, %x = %c0, %y = %c0, %z = %c0) -> (i1, i32, i32, i32) : i64 {
      %state_at = llvm.getelementptr %states[%gang] : (!llvm.ptr, i64) -> !llvm.ptr, i32
      %saved = llvm.load %state_at : !llvm.ptr -> i32
      %state = arith.select %first_round, %c0, %saved : i32
      %alive = arith.cmpi sge, %state, %c0 : i32
      %waits = scf.if %alive -> i1 {
        %offset = arith.muli %gang, %frame_stride : i64
        %frame = llvm.getelementptr %frames[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
        %own = llvm.getelementptr %frame[%registers_offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
        %registers = llvm.addrspacecast %own : !llvm.ptr to !llvm.ptr<5>
        %next = func.call @pg_gang(%plan, %arguments, %shared, %frame, %registers, %core, %fuel,
            %state, %block_x, %block_y, %block_z, %x, %y, %z)
            : (!llvm.ptr, !llvm.ptr, !llvm.ptr<3>, !llvm.ptr, !llvm.ptr<5>, !llvm.ptr, !llvm.ptr,
               i32, i32, i32, i32, i32, i32, i32) -> i32
        llvm.store %next, %state_at : i32, !llvm.ptr
        %at_barrier = arith.cmpi sge, %next, %c0 : i32
        scf.yield %at_barrier : i1
      } else {
        scf.yield %false : i1
      }
      %any_waiting = arith.ori %waiting, %waits : i1
      %right = arith.addi %x, %lanes : i32
      %row_done = arith.cmpi uge, %right, %width : i32
      %next_x = arith.select %row_done, %c0, %right : i32
      %row_step = arith.extui %row_done : i1 to i32
      %down = arith.addi %y, %row_step : i32
      %plane_done = arith.cmpi eq, %down, %height : i32
      %next_y = arith.select %plane_done, %c0, %down : i32
      %plane_step = arith.extui %plane_done : i1 to i32
      %next_z = arith.addi %z, %plane_step : i32
      scf.yield %any_waiting, %next_x, %next_y, %next_z : i1, i32, i32, i32
    }
    scf.condition(%after#0)
  } do {
    scf.yield %false : i1
  }
  return
}

func.func @pg_run(%plan: !llvm.ptr {llvm.noalias}, %arguments: !llvm.ptr {llvm.noalias}, %core: !llvm.ptr, %status: !llvm.ptr) {
  %c13 = arith.constant 13 : i32
  %c14 = arith.constant 14 : i32
  %c15 = arith.constant 15 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %full = arith.constant 1024 : i32
  %almost_due = arith.constant 19950000 : i64
  %fuel = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  llvm.store %full, %fuel : i32, !llvm.ptr
  %now = func.call @pg_nanoseconds() : () -> i64
  %last = arith.subi %now, %almost_due : i64
  %last_at = llvm.getelementptr %core[1] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %last, %last_at : i64, !llvm.ptr
  %wide_cost = func.call @pg_word(%plan, %c15) : (!llvm.ptr, i32) -> i64
  %cost = arith.trunci %wide_cost : i64 to i32
  %blocks = func.call @pg_word(%plan, %c13) : (!llvm.ptr, i32) -> i64
  %chunk = func.call @pg_word(%plan, %c14) : (!llvm.ptr, i32) -> i64
  %counter = llvm.getelementptr %status[24] : (!llvm.ptr) -> !llvm.ptr, i64
  %done:2 = scf.while (%next = %zero, %end = %zero) : (i64, i64) -> (i64, i64) {
    %used_up = arith.cmpi eq, %next, %end : i64
    %share:2 = scf.if %used_up -> (i64, i64) {
      %from = llvm.atomicrmw add %counter, %chunk monotonic : !llvm.ptr, i64
      %to = arith.addi %from, %chunk : i64
      scf.yield %from, %to : i64, i64
    } else {
      scf.yield %next, %end : i64, i64
    }
    %interrupted = llvm.load volatile %status : !llvm.ptr -> i64
    %wanted = arith.cmpi eq, %interrupted, %zero : i64
    %exists = arith.cmpi ult, %share#0, %blocks : i64
    %go_on = arith.andi %wanted, %exists : i1
    scf.condition(%go_on) %share#0, %share#1 : i64, i64
  } do {
  ^turn(%block: i64, %end: i64):
    func.call @pg_block(%plan, %arguments, %core, %fuel, %block) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, i64) -> ()
    %ticked = func.call @pg_burn(%core, %fuel, %cost) : (!llvm.ptr, !llvm.ptr, i32) -> i1
    %next = arith.addi %block, %one : i64
    scf.yield %next, %end : i64, i64
  }
  return
}
