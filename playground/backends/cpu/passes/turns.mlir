// What each core runs in place of scheduler.mlir, for a kernel whose gangs wait for each other.
// Such a gang can *pause* between two barriers, to let the others run. If a whole block keeps
// pausing, `pg_run` returns with that block still in the core record, and residents.py decides
// what runs next. records.py names the record's words, and the reasons for a pause.

func.func private @pg_gang(
    !llvm.ptr, !llvm.ptr, !llvm.ptr<3>, !llvm.ptr, !llvm.ptr<5>, !llvm.ptr, !llvm.ptr,
    !llvm.ptr, i32, i64, i32, i32, i32) -> i32

// These come from scheduler.mlir.
func.func private @pg_start_clock(!llvm.ptr, !llvm.ptr)
func.func private @pg_burn(!llvm.ptr, !llvm.ptr, i32) -> i1
func.func private @pg_word(!llvm.ptr, i32) -> i64

// A gang's saved state is negative once it has ended. Until then it is doubled, and its low bit says
// that the gang is at a barrier. The threads that a last, partial warp lacks count as ended.
func.func private @pg_start_block(%plan: !llvm.ptr, %core: !llvm.ptr, %block: i64) {
  %c6 = arith.constant 6 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %last_lane = arith.constant 31 : i64
  %block_at = llvm.getelementptr %core[3] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %block, %block_at : i64, !llvm.ptr
  %gangs = func.call @pg_word(%plan, %c6) : (!llvm.ptr, i32) -> i64
  %last = arith.subi %gangs, %one : i64
  %last_of_warp = arith.ori %last, %last_lane : i64
  %count = arith.addi %last_of_warp, %one : i64
  %states = llvm.getelementptr %core[64] : (!llvm.ptr) -> !llvm.ptr, i8
  scf.for %gang = %zero to %count step %one : i64 {
    %absent = arith.cmpi uge, %gang, %gangs : i64
    %state = arith.extsi %absent : i1 to i32
    %at = llvm.getelementptr %states[%gang] : (!llvm.ptr, i64) -> !llvm.ptr, i32
    llvm.store %state, %at : i32, !llvm.ptr
  }
  return
}

// Resumes each gang that has paused, and also those at a barrier if `release`. It returns the reasons
// for which they stopped, one bit each, and keeps the weightiest pause in the core record.
func.func private @pg_turn(%plan: !llvm.ptr, %arguments: !llvm.ptr, %core: !llvm.ptr, %fuel: !llvm.ptr,
    %release: i1) -> i64 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 4 : i32
  %c6 = arith.constant 6 : i32
  %c8 = arith.constant 8 : i32
  %c9 = arith.constant 9 : i32
  %c10 = arith.constant 10 : i32
  %sign = arith.constant 0x80000000 : i32
  %sign_and_barrier = arith.constant 0x80000001 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %rank_shift = arith.constant 32 : i64
  %reason_shift = arith.constant 48 : i64
  %last_thread = arith.constant 1023 : i64
  %ended = arith.constant 1 : i64
  %at_barrier = arith.constant 2 : i64
  %grid_x = func.call @pg_word(%plan, %c0) : (!llvm.ptr, i32) -> i64
  %grid_y = func.call @pg_word(%plan, %c1) : (!llvm.ptr, i32) -> i64
  %gangs = func.call @pg_word(%plan, %c6) : (!llvm.ptr, i32) -> i64
  %frames_offset = func.call @pg_word(%plan, %c8) : (!llvm.ptr, i32) -> i64
  %frame_stride = func.call @pg_word(%plan, %c9) : (!llvm.ptr, i32) -> i64
  %registers_offset = func.call @pg_word(%plan, %c10) : (!llvm.ptr, i32) -> i64
  %block = func.call @pg_word(%core, %c3) : (!llvm.ptr, i32) -> i64
  %row = arith.divui %block, %grid_x : i64
  %wide_x = arith.remui %block, %grid_x : i64
  %wide_y = arith.remui %row, %grid_y : i64
  %wide_z = arith.divui %row, %grid_y : i64
  %x = arith.trunci %wide_x : i64 to i32
  %y = arith.trunci %wide_y : i64 to i32
  %z = arith.trunci %wide_z : i64 to i32
  %places = llvm.getelementptr %plan[15] : (!llvm.ptr) -> !llvm.ptr, i64
  %pause_at = llvm.getelementptr %core[4] : (!llvm.ptr) -> !llvm.ptr, i64
  %states = llvm.getelementptr %core[64] : (!llvm.ptr) -> !llvm.ptr, i8
  %pool = llvm.getelementptr %core[4224] : (!llvm.ptr) -> !llvm.ptr, i8
  %shared = llvm.addrspacecast %pool : !llvm.ptr to !llvm.ptr<3>
  %frames = llvm.getelementptr %core[%frames_offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  %held = arith.select %release, %sign, %sign_and_barrier : i32
  %after:2 = scf.for %gang = %zero to %gangs step %one
      iter_args(%reasons = %zero, %weightiest = %zero) -> (i64, i64) : i64 {
    %saved_at = llvm.getelementptr %states[%gang] : (!llvm.ptr, i64) -> !llvm.ptr, i32
    %saved = llvm.load %saved_at : !llvm.ptr -> i32
    %holds = arith.andi %saved, %held : i32
    %runs = arith.cmpi eq, %holds, %c0 : i32
    %now:2 = scf.if %runs -> (i64, i64) {
      %state = arith.shrsi %saved, %c1 : i32
      %place = llvm.getelementptr %places[%gang] : (!llvm.ptr, i64) -> !llvm.ptr, i64
      %offset = arith.muli %gang, %frame_stride : i64
      %frame = llvm.getelementptr %frames[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
      %own = llvm.getelementptr %frame[%registers_offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
      %registers = llvm.addrspacecast %own : !llvm.ptr to !llvm.ptr<5>
      llvm.store %zero, %pause_at : i64, !llvm.ptr
      %next = func.call @pg_gang(%plan, %arguments, %shared, %frame, %registers, %core, %fuel,
          %place, %state, %block, %x, %y, %z)
          : (!llvm.ptr, !llvm.ptr, !llvm.ptr<3>, !llvm.ptr, !llvm.ptr<5>, !llvm.ptr, !llvm.ptr,
             !llvm.ptr, i32, i64, i32, i32, i32) -> i32
      %pause = func.call @pg_word(%core, %c4) : (!llvm.ptr, i32) -> i64
      %no_pause = arith.cmpi eq, %pause, %zero : i64
      %low_bit = arith.extui %no_pause : i1 to i32
      %doubled = arith.shli %next, %c1 : i32
      %to_save = arith.ori %doubled, %low_bit : i32
      llvm.store %to_save, %saved_at : i32, !llvm.ptr
      %has_ended = arith.cmpi slt, %next, %c0 : i32
      %other_reason = arith.select %has_ended, %ended, %at_barrier : i64
      %pause_reason = arith.shrui %pause, %reason_shift : i64
      %reason = arith.select %no_pause, %other_reason, %pause_reason : i64
      %all_reasons = arith.ori %reasons, %reason : i64
      %flat_at = llvm.getelementptr %place[3] : (!llvm.ptr) -> !llvm.ptr, i16
      %flat = llvm.load %flat_at : !llvm.ptr -> i16
      %thread = arith.extui %flat : i16 to i64
      %rank = arith.subi %last_thread, %thread : i64
      %placed_rank = arith.shli %rank, %rank_shift : i64
      %weight = arith.ori %pause, %placed_rank : i64
      %weightier = arith.maxui %weightiest, %weight : i64
      scf.yield %all_reasons, %weightier : i64, i64
    } else {
      scf.yield %reasons, %weightiest : i64, i64
    }
    scf.yield %now#0, %now#1 : i64, i64
  } {loop_annotation = #llvm.loop_annotation<unroll = <disable = true>, vectorize = <disable = true>>}
  llvm.store %after#1, %pause_at : i64, !llvm.ptr
  return %after#0 : i64
}

// Runs the core record's block, and returns 0 if it has ended. Otherwise it returns the reasons of
// the last turn. That is after too many turns in which a loop paused and no gang ended, or after one
// in which nothing could move. On Interrupt the block is dropped.
func.func private @pg_turns(%plan: !llvm.ptr, %arguments: !llvm.ptr, %core: !llvm.ptr, %fuel: !llvm.ptr,
    %status: !llvm.ptr) -> i64 {
  %c5 = arith.constant 5 : i32
  %c13 = arith.constant 13 : i32
  %false = arith.constant false
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %full_patience = func.call @pg_word(%core, %c5) : (!llvm.ptr, i32) -> i64
  %ended = arith.constant 1 : i64
  %blocked = arith.constant 4 : i64
  %in_loop = arith.constant 16 : i64
  %wide_cost = func.call @pg_word(%plan, %c13) : (!llvm.ptr, i32) -> i64
  %cost = arith.trunci %wide_cost : i64 to i32
  %last:3 = scf.while (%release = %false, %patience = %full_patience) : (i1, i64) -> (i1, i64, i64) {
    %reasons = func.call @pg_turn(%plan, %arguments, %core, %fuel, %release)
        : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, i1) -> i64
    %ticked = func.call @pg_burn(%core, %fuel, %cost) : (!llvm.ptr, !llvm.ptr, i32) -> i1
    %none_paused = arith.cmpi ult, %reasons, %blocked : i64
    %only_ends = arith.cmpi ule, %reasons, %ended : i64
    %done = arith.andi %release, %only_ends : i1
    %ends = arith.andi %reasons, %ended : i64
    %some_ended = arith.cmpi ne, %ends, %zero : i64
    %looped = arith.cmpi uge, %reasons, %in_loop : i64
    %spent = arith.extui %looped : i1 to i64
    %less = arith.subi %patience, %spent : i64
    %left = arith.select %some_ended, %full_patience, %less : i64
    %stalled = arith.cmpi eq, %left, %zero : i64
    %stuck = arith.cmpi eq, %reasons, %blocked : i64
    %flag = llvm.load volatile %status : !llvm.ptr -> i64
    %interrupted = arith.cmpi ne, %flag, %zero : i64
    %waits = arith.ori %stalled, %stuck : i1
    %leaves = arith.ori %done, %interrupted : i1
    %stops = arith.ori %waits, %leaves : i1
    %goes_on = arith.cmpi eq, %stops, %false : i1
    %outcome = arith.select %leaves, %zero, %reasons : i64
    scf.condition(%goes_on) %none_paused, %left, %outcome : i1, i64, i64
  } do {
  ^again(%release: i1, %patience: i64, %outcome: i64):
    scf.yield %release, %patience : i1, i64
  }
  return %last#2 : i64
}

// If the core record holds a stalled block, this runs that one alone. If not, it takes one block
// after another, until none is left or one stalls.
func.func @pg_run(%plan: !llvm.ptr, %arguments: !llvm.ptr, %core: !llvm.ptr, %status: !llvm.ptr) {
  %c11 = arith.constant 11 : i32
  %true = arith.constant true
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %fuel = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  func.call @pg_start_clock(%core, %fuel) : (!llvm.ptr, !llvm.ptr) -> ()
  %blocks = func.call @pg_word(%plan, %c11) : (!llvm.ptr, i32) -> i64
  %counter = llvm.getelementptr %status[24] : (!llvm.ptr) -> !llvm.ptr, i64
  %stall_at = llvm.getelementptr %core[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %last_stall = llvm.load %stall_at : !llvm.ptr -> i64
  %is_free = arith.cmpi eq, %last_stall, %zero : i64
  scf.while : () -> () {
    %has_block = scf.if %is_free -> i1 {
      %block = llvm.atomicrmw add %counter, %one monotonic : !llvm.ptr, i64
      func.call @pg_start_block(%plan, %core, %block) : (!llvm.ptr, !llvm.ptr, i64) -> ()
      %exists = arith.cmpi ult, %block, %blocks : i64
      scf.yield %exists : i1
    } else {
      scf.yield %true : i1
    }
    %takes_more = scf.if %has_block -> i1 {
      %stall = func.call @pg_turns(%plan, %arguments, %core, %fuel, %status)
          : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i64
      llvm.store %stall, %stall_at : i64, !llvm.ptr
      %interrupted = llvm.load volatile %status : !llvm.ptr -> i64
      %either = arith.ori %stall, %interrupted : i64
      %neither = arith.cmpi eq, %either, %zero : i64
      %more = arith.andi %is_free, %neither : i1
      scf.yield %more : i1
    } else {
      scf.yield %has_block : i1
    }
    scf.condition(%takes_more)
  } do {
    scf.yield
  }
  return
}

// A warp's threads shuffle and vote through its *mailbox*, which follows the frames. That has three
// rows of 32 words: the mask of each lane that is waiting, its value, and the lane that it reads.
// This gives a thread's word in the first row.
func.func private @pg_mailbox(%plan: !llvm.ptr, %core: !llvm.ptr, %thread: i64) -> !llvm.ptr {
  %c6 = arith.constant 6 : i32
  %c8 = arith.constant 8 : i32
  %c9 = arith.constant 9 : i32
  %lanes = arith.constant 32 : i64
  %gangs = func.call @pg_word(%plan, %c6) : (!llvm.ptr, i32) -> i64
  %frames_offset = func.call @pg_word(%plan, %c8) : (!llvm.ptr, i32) -> i64
  %frame_stride = func.call @pg_word(%plan, %c9) : (!llvm.ptr, i32) -> i64
  %frame_bytes = arith.muli %gangs, %frame_stride : i64
  %offset = arith.addi %frames_offset, %frame_bytes : i64
  %first = llvm.getelementptr %core[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  %warp = arith.divui %thread, %lanes : i64
  %lane = arith.remui %thread, %lanes : i64
  %own = llvm.getelementptr %first[%warp, %lane] : (!llvm.ptr, i64, i64) -> !llvm.ptr, !llvm.array<96 x i32>
  return %own : !llvm.ptr
}

// A thread arrives at a warp op. A negative `source` asks for a ballot of the values that are not 0.
func.func private @pg_offer(%plan: !llvm.ptr, %core: !llvm.ptr, %thread: i64, %members: i32, %value: i32,
    %source: i32) {
  %own = func.call @pg_mailbox(%plan, %core, %thread) : (!llvm.ptr, !llvm.ptr, i64) -> !llvm.ptr
  %value_at = llvm.getelementptr %own[32] : (!llvm.ptr) -> !llvm.ptr, i32
  %source_at = llvm.getelementptr %own[64] : (!llvm.ptr) -> !llvm.ptr, i32
  llvm.store %members, %own : i32, !llvm.ptr
  llvm.store %value, %value_at : i32, !llvm.ptr
  llvm.store %source, %source_at : i32, !llvm.ptr
  return
}

// Whether the op is complete, and the thread's result if so. The first thread to find that every
// member has arrived or ended puts each one's result in place of its value, and clears their masks.
func.func private @pg_collect(%plan: !llvm.ptr, %core: !llvm.ptr, %thread: i64) -> (i1, i32)
    attributes {passthrough = ["noinline"]} {
  %c0 = arith.constant 0 : i32
  %whole_warps = arith.constant -32 : i64
  %zeros = arith.constant dense<0> : vector<32xi32>
  %own = func.call @pg_mailbox(%plan, %core, %thread) : (!llvm.ptr, !llvm.ptr, i64) -> !llvm.ptr
  %members = llvm.load %own : !llvm.ptr -> i32
  %served = arith.cmpi eq, %members, %c0 : i32
  %complete = scf.if %served -> i1 {
    scf.yield %served : i1
  } else {
    %first = arith.andi %thread, %whole_warps : i64
    %masks_at = func.call @pg_mailbox(%plan, %core, %first) : (!llvm.ptr, !llvm.ptr, i64) -> !llvm.ptr
    %all_states = llvm.getelementptr %core[64] : (!llvm.ptr) -> !llvm.ptr, i8
    %states_at = llvm.getelementptr %all_states[%first] : (!llvm.ptr, i64) -> !llvm.ptr, i32
    %masks = llvm.load %masks_at {alignment = 4} : !llvm.ptr -> vector<32xi32>
    %states = llvm.load %states_at {alignment = 4} : !llvm.ptr -> vector<32xi32>
    %wanted = vector.broadcast %members : i32 to vector<32xi32>
    %here = arith.cmpi eq, %masks, %wanted : vector<32xi32>
    %gone = arith.cmpi slt, %states, %zeros : vector<32xi32>
    %excused = arith.ori %here, %gone : vector<32xi1>
    %excused_bits = llvm.bitcast %excused : vector<32xi1> to i32
    %present = arith.andi %members, %excused_bits : i32
    %everyone = arith.cmpi eq, %present, %members : i32
    scf.if %everyone {
      %values_at = llvm.getelementptr %masks_at[32] : (!llvm.ptr) -> !llvm.ptr, i32
      %sources_at = llvm.getelementptr %masks_at[64] : (!llvm.ptr) -> !llvm.ptr, i32
      %values = llvm.load %values_at {alignment = 4} : !llvm.ptr -> vector<32xi32>
      %sources = llvm.load %sources_at {alignment = 4} : !llvm.ptr -> vector<32xi32>
      %true = arith.cmpi ne, %values, %zeros : vector<32xi32>
      %votes = arith.andi %true, %here : vector<32xi1>
      %ballot = llvm.bitcast %votes : vector<32xi1> to i32
      %ballots = vector.broadcast %ballot : i32 to vector<32xi32>
      %shuffles = arith.cmpi sge, %sources, %zeros : vector<32xi32>
      %from = llvm.getelementptr %values_at[%sources] : (!llvm.ptr, vector<32xi32>) -> vector<32x!llvm.ptr>, i32
      %results = llvm.intr.masked.gather %from, %shuffles, %ballots {alignment = 4 : i32}
          : (vector<32x!llvm.ptr>, vector<32xi1>, vector<32xi32>) -> vector<32xi32>
      %new_values = arith.select %here, %results, %values : vector<32xi1>, vector<32xi32>
      %new_masks = arith.select %here, %zeros, %masks : vector<32xi1>, vector<32xi32>
      llvm.store %new_values, %values_at {alignment = 4} : vector<32xi32>, !llvm.ptr
      llvm.store %new_masks, %masks_at {alignment = 4} : vector<32xi32>, !llvm.ptr
    }
    scf.yield %everyone : i1
  }
  %result_at = llvm.getelementptr %own[32] : (!llvm.ptr) -> !llvm.ptr, i32
  %result = llvm.load %result_at : !llvm.ptr -> i32
  return %complete, %result : i1, i32
}
