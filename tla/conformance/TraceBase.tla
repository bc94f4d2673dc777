------------------------------ MODULE TraceBase -----------------------------
(* What the two directions of `crashline fs conform` share: the actions of   *)
(* Hardened by name, and a start on a volume that the library has made.      *)
(* Both use the library's geometry, 29 rows of 7 slots, and its hashes.      *)
EXTENDS AsBuilt

(* A start has the lines that are not blank, the processes that take part,   *)
(* and whether the volume is `full`, so that no hash block can be had.       *)
StartFrom(start) ==
    /\ PMemInit(TLCEval(start.lines @@ Blank))
    /\ call = [p \in Procs |-> Nil]
    /\ worlds = {[tree |-> TreeOf(mem), result |-> [p \in Procs |-> Nil]]}
    /\ lock = <<>>
    /\ job = [p \in Actors |-> NoJob]
    /\ todo = [p \in Actors |-> Idle]
    /\ local = [p \in Actors |-> NoLocal]
    /\ result = [p \in Procs |-> Nil]
    /\ status = [p \in Procs |-> IF p \in start.procs THEN "alive" ELSE "reaped"]
    /\ phase = "up"
    /\ started = [p \in Procs |-> 0]
    /\ crashes = [i \in 1..3 |-> {"death", "power"}]
    /\ misfreed = {}

FreeIn(start, list) ==
    IF start.full /\ list = BlockList THEN {} ELSE {o \in Range(list) : IsFree(mem, o)}

(* For LoseCache: the same, for an image that has been chosen already. *)
MayLeaveImage ==
    /\ older' = <<>>
    /\ \A line \in Lines :
          mem'[line] \in (IF line \in DOMAIN older THEN Survivors(line) ELSE {mem[line]})

Take(name, p) ==
    CASE name = "Flush" -> Flush(p)
      [] name = "Fence" -> Fence(p)
      [] name = "Lock" -> Lock(p)
      [] name = "Unlock" -> Unlock(p)
      [] name = "Alloc_Fail" -> Alloc_Fail(p)
      [] name = "Announce" -> Announce(p)
      [] name = "Call" -> Call(p)
      [] name = "Create1_AllocInode" -> Create1_AllocInode(p)
      [] name = "Create1_InitInode" -> Create1_InitInode(p)
      [] name = "Create2_AllocEntry" -> Create2_AllocEntry(p)
      [] name = "Create2_InitEntry" -> Create2_InitEntry(p)
      [] name = "Create4_AllocBlock" -> Create4_AllocBlock(p)
      [] name = "Create4_InitBlock" -> Create4_InitBlock(p)
      [] name = "Create4_LinkBlock" -> Create4_LinkBlock(p)
      [] name = "Create5_SetSlot" -> Create5_SetSlot(p)
      [] name = "Create6_ClearDirty" -> Create6_ClearDirty(p)
      [] name = "Cross1_WriteLog" -> Cross1_WriteLog(p)
      [] name = "Cross4_SetParent" -> Cross4_SetParent(p)
      [] name = "Delete2_InvalidateEntry" -> Delete2_InvalidateEntry(p)
      [] name = "Delete3_DropLink" -> Delete3_DropLink(p)
      [] name = "Delete3_InvalidateInode" -> Delete3_InvalidateInode(p)
      [] name = "Delete5_ClearSlot" -> Delete5_ClearSlot(p)
      [] name = "Delete6_InvalidateBlock" -> Delete6_InvalidateBlock(p)
      [] name = "Die" -> Die(p)
      [] name = "Free_Invalidate" -> Free_Invalidate(p)
      [] name = "Free_Release" -> Free_Release(p)
      [] name = "Free_Zero" -> Free_Zero(p)
      [] name = "Help_Done" -> Help_Done(p)
      [] name = "Link_SetCount" -> Link_SetCount(p)
      [] name = "Lookup_Begin" -> Lookup_Begin(p)
      [] name = "Lookup_ReadEntry" -> Lookup_ReadEntry(p)
      [] name = "Lookup_ReadRow" -> Lookup_ReadRow(p)
      [] name = "Lookup_Retry" -> Lookup_Retry(p)
      [] name = "Lookup_Validate" -> Lookup_Validate(p)
      [] name = "PowerFailure" -> PowerFailure
      [] name = "PowerOn" -> PowerOn
      [] name = "Reap_Claim" -> Reap_Claim(p)
      [] name = "Recover_Done" -> Recover_Done(p)
      [] name = "Recover_FlushRows" -> Recover_FlushRows(p)
      [] name = "Recover_Scan" -> Recover_Scan(p)
      [] name = "Recover_Sweep" -> Recover_Sweep(p)
      [] name = "Rename1_AllocEntry" -> Rename1_AllocEntry(p)
      [] name = "Rename2_InitEntry" -> Rename2_InitEntry(p)
      [] name = "Rename5_RedirectSlot" -> Rename5_RedirectSlot(p)
      [] name = "Rename6_InvalidateEntry" -> Rename6_InvalidateEntry(p)
      [] name = "Rename7_SetSlot" -> Rename7_SetSlot(p)
      [] name = "Rename8_ClearSlot" -> Rename8_ClearSlot(p)
      [] name = "Reopen" -> Reopen
      [] name = "Retract" -> Retract(p)
      [] name = "Return" -> Return(p)
      [] name = "Search" -> Search(p)
      [] name = "Search_LockMore" -> Search_LockMore(p)
      [] name = "Search_Relock" -> Search_Relock(p)
      [] name = "Timeout_Claim" -> Timeout_Claim(p)
      [] OTHER -> FALSE

Held(locks) == {<<l, locks[l]>> : l \in DOMAIN locks}

(* Named rather than made invariants, so that one run of TLC judges them all. *)
Broken ==
    LET Unless(holds, name) == IF holds THEN {} ELSE {name}
    IN Unless(Refines, "Refines") \cup Unless(MutualExclusion, "MutualExclusion")
       \cup Unless(NoDangling, "NoDangling") \cup Unless(NoSharing, "NoSharing")
       \cup Unless(NoDoubleFree, "NoDoubleFree") \cup Unless(NoLeak, "NoLeak")
       \cup Unless(LinkCounts, "LinkCounts") \cup Unless(NoCycle, "NoCycle")
       \cup Unless(NoDeadlock, "NoDeadlock")
=============================================================================
