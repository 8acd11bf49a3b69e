// The hooks through which a thread reports to the host. playground/status.py describes the record
// that they write to, and reads it back. `who` is 1024 * block + thread, both counted row by row.

// The failure that is reported is the one at the first check, and there by the first thread.
func.func private @pg_fail(%site: i32, %a: i64, %b: i64, %who: i64, %status: !llvm.ptr<1>)
    attributes {passthrough = ["noinline", "cold"]} {
  %one = arith.constant 1 : i64
  %ones = arith.constant -1 : i64
  %who_bits = arith.constant 44 : i64
  %last_who = arith.constant 0xFFFFFFFFFFF : i64
  %wide_site = arith.extui %site : i32 to i64
  %high = arith.shli %wide_site, %who_bits : i64
  %low = arith.minui %who, %last_who : i64
  %order = arith.ori %high, %low : i64
  // Inverted, so that a record full of zeros means "no failure yet".
  %key = arith.xori %order, %ones : i64
  %best_at = llvm.getelementptr %status[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  %seen = llvm.load volatile %best_at {alignment = 8} : !llvm.ptr<1> -> i64
  %promising = arith.cmpi ugt, %key, %seen : i64
  scf.if %promising {
    %best = llvm.atomicrmw umax %best_at, %key monotonic : !llvm.ptr<1>, i64
    %better = arith.cmpi ugt, %key, %best : i64
    scf.if %better {
      // A ticket gives this thread a slot of its own, so no lock is needed.
      %tickets_at = llvm.getelementptr %status[2] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
      %ticket = llvm.atomicrmw add %tickets_at, %one monotonic : !llvm.ptr<1>, i64
      %last_slot = arith.constant 255 : i64
      %slot = arith.andi %ticket, %last_slot : i64
      %slots = llvm.getelementptr %status[32] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
      %key_at = llvm.getelementptr %slots[%slot] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, !llvm.array<3 x i64>
      %a_at = llvm.getelementptr %key_at[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
      %b_at = llvm.getelementptr %key_at[2] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
      llvm.store %key, %key_at {alignment = 8} : i64, !llvm.ptr<1>
      llvm.store %a, %a_at {alignment = 8} : i64, !llvm.ptr<1>
      llvm.store %b, %b_at {alignment = 8} : i64, !llvm.ptr<1>
    }
  }
  return
}

func.func private @pg_emit(%tag: i32, %bits: i64, %who: i64, %status: !llvm.ptr<1>)
    attributes {passthrough = ["noinline"]} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i64
  %begins = arith.cmpi ne, %tag, %zero : i32
  scf.if %begins {
    %begun_at = llvm.getelementptr %status[4] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
    %begun = llvm.atomicrmw add %begun_at, %one monotonic : !llvm.ptr<1>, i64
  }
  %length_at = llvm.getelementptr %status[3] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  %log_at = llvm.getelementptr %status[5] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  %capacity_at = llvm.getelementptr %status[6] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  %ticket = llvm.atomicrmw add %length_at, %one monotonic : !llvm.ptr<1>, i64
  %capacity = llvm.load %capacity_at {alignment = 8} : !llvm.ptr<1> -> i64
  %fits = arith.cmpi ult, %ticket, %capacity : i64
  scf.if %fits {
    %tag_bits = arith.constant 20 : i64
    %high = arith.shli %who, %tag_bits : i64
    %low = arith.extui %tag : i32 to i64
    %key = arith.ori %high, %low : i64
    %log = llvm.load %log_at {alignment = 8} : !llvm.ptr<1> -> !llvm.ptr<1>
    %key_at = llvm.getelementptr %log[%ticket] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, !llvm.array<2 x i64>
    %bits_at = llvm.getelementptr %key_at[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
    llvm.store %key, %key_at {alignment = 8} : i64, !llvm.ptr<1>
    llvm.store %bits, %bits_at {alignment = 8} : i64, !llvm.ptr<1>
  }
  return
}

func.func private @pg_claim(%slot: i32, %who: i64, %status: !llvm.ptr<1>) -> i1 {
  %ones = arith.constant -1 : i64
  %key = arith.xori %who, %ones : i64
  %claims = llvm.getelementptr %status[8] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  %claim_at = llvm.getelementptr %claims[%slot] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i64
  %best = llvm.atomicrmw umax %claim_at, %key monotonic : !llvm.ptr<1>, i64
  %mine = arith.cmpi uge, %key, %best : i64
  return %mine : i1
}

// True once the user has interrupted (word 0) or a check has failed (word 1).
func.func private @pg_should_stop(%status: !llvm.ptr<1>) -> i1 {
  %zero = arith.constant 0 : i64
  %failed_at = llvm.getelementptr %status[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  %interrupted = llvm.load volatile %status {alignment = 8} : !llvm.ptr<1> -> i64
  %failed = llvm.load volatile %failed_at {alignment = 8} : !llvm.ptr<1> -> i64
  %either = arith.ori %interrupted, %failed : i64
  %stop = arith.cmpi ne, %either, %zero : i64
  return %stop : i1
}

// A thread that is told to stop says which loop it is leaving (word 7). Any one of them will do.
func.func private @pg_stop_in(%loop: i64, %status: !llvm.ptr<1>) {
  %loop_at = llvm.getelementptr %status[7] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i64
  llvm.store volatile %loop, %loop_at {alignment = 8} : i64, !llvm.ptr<1>
  return
}
