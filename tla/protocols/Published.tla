------------------------------ MODULE Published -----------------------------
(* Sections 4.2 and 4.3 of the Simurgh paper (Moti et al., SC 2021), as      *)
(* literally as we can read them. It models the text, not the authors' code. *)
(* R1 to R13 are our readings where the text is silent or ambiguous; they    *)
(* are written out in docs/protocols.md. Rmdir and a full volume are left    *)
(* out.                                                                      *)
EXTENDS Steps, Properties

(* What the text does not promise about its lock, but a model may grant it,  *)
(* so that the lock's flaws do not hide the others.                          *)
Assumptions == {
    "atomic-stamp",      \* no waiter looks between the flag and the timestamp
    "timely",            \* a live holder never exceeds the threshold
    "atomic-takeover"}   \* noticing a timeout and taking over are one step

CONSTANT Granted
ASSUME Granted \subseteq Assumptions

-----------------------------------------------------------------------------
(* The lists of steps. R1: each numbered step is durable before the next.    *)

Durably(name) == Do(name) \o Persist

Acquire(l) == On("Lock_SetFlag", l) \o On("Lock_SetStamp", l)
Discard(o) == On("Free_Invalidate", o) \o Release(o) \o Persist
Log(dir) == <<dir, "log">>

(* R4: old row, then new row. R5: a rename in one directory locks the old row only. *)
Wanted(op, j) ==
    LET rows == RowLocks(op, j)
    IN IF Len(rows) = 2 /\ (rows[1] = rows[2] \/ (op.kind = "rename" /\ ~IsCross(op)))
       THEN <<rows[1]>> ELSE rows

AcquireAll(op, j) ==
    LET rows == Wanted(op, j)
    IN Acquire(rows[1]) \o If(Len(rows) = 2, Acquire(rows[2]))

ShadowEntry == Do("Rename1_AllocEntry") \o Durably("Rename2_InitEntry")

BeforeLock(op) ==
    CASE op.kind = "create" ->
            Do("Create1_AllocInode") \o Durably("Create1_InitInode")
            \o Do("Create2_AllocEntry") \o Durably("Create2_InitEntry")
      [] op.kind = "rename" ->
            IF IsCross(op) THEN Durably("Cross1_WriteLog") \o Durably("Cross2_SetDirty")
            ELSE ShadowEntry \o Durably("Rename3_MarkDirectory")
      [] OTHER -> <<>>

Grow(op, j) == If(j.tail # Nil, NewBlock(op, j) \o Persist \o Durably("Create4_LinkBlock"))

ClearDirty(j) ==
    If(j.kind = "create", On("Create6_ClearDirty", "inode"))
    \o On("Create6_ClearDirty", "entry")
    \o If(j.tail # Nil, On("Create6_ClearDirty", "block")) \o Persist

Unmark(op) ==
    If(op.kind = "rename", IF IsCross(op) THEN Durably("Cross4_ClearLog")
                           ELSE Durably("Rename8_UnmarkDirectory"))

Delete3 == Do("Delete3_DropLink") \o Persist
Delete4 == Release("victim") \o Persist
Delete234 == Durably("Delete2_InvalidateEntry") \o Delete3 \o Delete4

Rename78(j) ==
    Durably("Rename7_SetSlot") \o Durably("Rename8_ClearSlot")
    \o If(j.dir # j.toDir /\ IsDir(mem, j.inode), Durably("Cross4_SetParent"))
    \o If(j.victim # Nil, Delete234)    \* R8

UnderLock(op, j) ==
    CASE op.kind = "create" -> Grow(op, j) \o Durably("Create5_SetSlot") \o ClearDirty(j)
      [] op.kind = "link" ->    \* R9
            Durably("Link_AddLink") \o Do("Create2_AllocEntry") \o Durably("Create2_InitEntry")
            \o Grow(op, j) \o Durably("Create5_SetSlot") \o ClearDirty(j)
      [] op.kind = "unlink" -> Delete234 \o Durably("Delete5_ClearSlot") \o Do("Delete6")
      [] op.kind = "rename" ->    \* R7: cross-directory step 4 is these same steps
            (IF IsCross(op) THEN ShadowEntry
             ELSE If(H(mem, j.entry).inode # j.inode, Durably("Rename2_InitEntry")))
            \o Grow(op, j)
            \o On("Rename5_RedirectSlot", Nil) \o Persist
            \o Do("Rename6_InvalidateEntry") \o Release("old") \o Persist
            \o Rename78(j) \o ClearDirty(j) \o Unmark(op)

GiveUp(op, j) ==
    If(j.entry # Nil, Discard("entry")) \o If(op.kind = "create", Discard("inode")) \o Unmark(op)

(* R2: a lookup neither takes a lock nor waits for one. *)
Call(p) ==
    /\ Ready(p)
    /\ \E op \in Choices(p) :
          Begin(p, op, IF op.kind = "lookup" THEN Do("Lookup_ReadRow") \o Do("Lookup_ReadEntry")
                       ELSE Do("Resolve"))

(* R3: the names are looked up before step 1, and again under the lock. *)
Resolve(p) ==
    /\ At(p, "Resolve")
    /\ LET s == Survey(p)
       IN Decide(p, s, If(s.changes,
                          BeforeLock(call[p]) \o AcquireAll(call[p], s.job) \o Do("Search")))

Search(p) ==
    /\ At(p, "Search")
    /\ LET s == Survey(p)
           op == call[p]
       IN Decide(p, s, (IF s.changes THEN UnderLock(op, s.job) ELSE GiveUp(op, s.job))
                          \o Each("Unlock", Wanted(op, s.job)))

-----------------------------------------------------------------------------
(* Stores that the hardened protocol does not make, or makes otherwise *)

WriteLog(p, fields) == Write(p, Log(job[p].dir), fields @@ mem[Log(job[p].dir)])

Rename3_MarkDirectory(p) == At(p, "Rename3_MarkDirectory") /\ WriteLog(p, [renaming |-> TRUE])

Rename8_UnmarkDirectory(p) ==
    At(p, "Rename8_UnmarkDirectory") /\ WriteLog(p, [renaming |-> FALSE])

Cross1_WriteLog(p) ==
    At(p, "Cross1_WriteLog") /\ WriteLog(p, [toDir |-> job[p].toDir, toName |-> call[p].to[2]])

Cross2_SetDirty(p) == At(p, "Cross2_SetDirty") /\ WriteLog(p, [dirty |-> TRUE])

Cross4_ClearLog(p) == At(p, "Cross4_ClearLog") /\ WriteLog(p, [dirty |-> FALSE])

(* R9: the count changes atomically, and the inode goes with its last link. *)
Link_AddLink(p) ==
    /\ At(p, "Link_AddLink")
    /\ WriteHead(p, job[p].inode, [links |-> H(mem, job[p].inode).links + 1])

Delete3_DropLink(p) ==
    /\ At(p, "Delete3_DropLink")
    /\ LET links == H(mem, job[p].victimInode).links
       IN IF links > 1 THEN WriteHead(p, job[p].victimInode, [links |-> links - 1])
          ELSE Invalidate(p, job[p].victimInode) /\ Then(p, Release("victimInode"))

(* Step 6 is optional. R10: it runs under the row's lock and no other. *)
Delete6_Skip(p) == At(p, "Delete6") /\ Adopt(p, job[p], <<>>)

Delete6_FindEmpty(p) ==
    /\ At(p, "Delete6")
    /\ LET block == job[p].from[1]
       IN /\ block \in Blocks /\ UsedIn(mem, {block}) = {}
          /\ \E line \in RowLines :
                /\ mem[line].next = block
                /\ Adopt(p, [job[p] EXCEPT !.block = block, !.tail = line],
                         Durably("Delete6_UnlinkBlock") \o Discard("block"))

Delete6_UnlinkBlock(p) ==
    /\ At(p, "Delete6_UnlinkBlock")
    /\ Write(p, job[p].tail,
             [mem[job[p].tail] EXCEPT !.next = mem[<<job[p].block, RowList[1]>>].next])

-----------------------------------------------------------------------------
(* The lock. R6: row locks have the flag and the timestamp of section 4.2.   *)
(* The flag has no owner; `lock` names one only so that the model knows      *)
(* whose timestamp it is.                                                    *)

Take(p, l) ==
    /\ lock' = (l :> p) @@ lock
    /\ local' = [local EXCEPT ![p].held = @ \cup {l}]
    /\ FenceBy(p)
    /\ UNCHANGED <<job, result, outside, misfreed, history>>

Lock_SetFlag(p) ==
    At(p, "Lock_SetFlag") /\ Arg(p) \notin DOMAIN lock /\ Continue(p) /\ Take(p, Arg(p))

Lock_SetStamp(p) == At(p, "Lock_SetStamp") /\ Adopt(p, job[p], <<>>)

(* The timestamp can be older than the threshold. *)
Expired(l) ==
    \/ status[lock[l]] = "dead"
    \/ "timely" \notin Granted
    \/ "atomic-stamp" \notin Granted /\ At(lock[l], "Lock_SetStamp") /\ Arg(lock[l]) = l

TimedOut(p) == At(p, "Lock_SetFlag") /\ Arg(p) \in DOMAIN lock /\ Expired(Arg(p))

Timeout_Notice(p) ==
    /\ TimedOut(p) /\ "atomic-takeover" \notin Granted
    /\ Adopt(p, job[p], On("Timeout_TakeOver", Arg(p)))

(* The waiter writes its own timestamp, and repairs the row before going on. *)
Timeout_TakeOver(p) ==
    /\ At(p, "Timeout_TakeOver") \/ (TimedOut(p) /\ "atomic-takeover" \in Granted)
    /\ todo' = [todo EXCEPT ![p] = On("Help_Scan", <<Arg(p), job[p]>>) \o Tail(Tail(@))]
    /\ Take(p, Arg(p))

-----------------------------------------------------------------------------
(* R11: what a waiter, or whole-system recovery, makes of a slot's flags.    *)
(* `s` is a record of Walk.                                                  *)

Deleting(s) == ~H(mem, s.entry).valid

Moving(s) ==
    /\ mem[Log(s.dir)].dirty /\ H(mem, s.entry).dirty
    /\ H(mem, s.entry).name = mem[Log(s.dir)].toName

Renaming(s) == mem[Log(s.dir)].renaming /\ Misplaced(mem, s.dir, s.pos)

Unfinished(s) == Deleting(s) \/ Renaming(s) \/ H(mem, s.entry).dirty

FinishRename(p, s, toDir, unmark, again) ==
    LET found == RenameJob(s, toDir)
        there == IF SlotAt(mem, found.to) = Nil THEN Nil ELSE EntryAt(mem, found.to)
        victim == IF there = s.entry THEN Nil ELSE there
        j == [found EXCEPT !.victim = victim, !.victimInode = InodeOf(mem, victim)]
    IN IF found.to = Nil   \* no room for the new name: the entry is dropped
       THEN Adopt(p, found, Durably("Rename8_ClearSlot") \o again)
       ELSE Adopt(p, j, Rename78(j) \o ClearDirty(j) \o Durably(unmark) \o again)

Finish(p, s, again) ==
    IF Deleting(s)
    THEN Adopt(p, [NoJob EXCEPT !.from = s.pos, !.victim = s.entry, !.victimInode = s.inode],
               If(s.inode # Nil /\ H(mem, s.inode).valid, Delete3)
               \o If(H(mem, s.entry).dirty, Delete4)
               \o Durably("Delete5_ClearSlot") \o again)
    ELSE IF Moving(s) THEN FinishRename(p, s, mem[Log(s.dir)].toDir, "Cross4_ClearLog", again)
    ELSE IF Renaming(s) THEN FinishRename(p, s, s.dir, "Rename8_UnmarkDirectory", again)
    ELSE Adopt(p, NoJob, If(s.inode # Nil, On("Create6_ClearDirty", s.inode))
                         \o On("Create6_ClearDirty", s.entry) \o Persist \o again)

(* The argument is the lock, and the waiter's own job to go back to. R12: the *)
(* waiter flushes what it stores itself, and nothing else.                   *)
Help_Scan(p) ==
    /\ At(p, "Help_Scan")
    /\ LET l == Arg(p)[1]
           left == {s \in Walk(mem) : s.dir = l[1] /\ s.pos[2] = l[2] /\ Unfinished(s)}
       IN IF left = {} THEN Adopt(p, Arg(p)[2], <<>>)
          ELSE \E s \in left : Finish(p, s, On("Help_Scan", Arg(p)))

Recover_Scan(p) ==
    /\ At(p, "Recover_Scan")
    /\ LET walk == Walk(mem)
           left == {s \in walk : Deleting(s) \/ Moving(s) \/ Renaming(s)}
           logs == {i \in Inodes : mem[Log(i)].dirty \/ mem[Log(i)].renaming}
           again == Do("Recover_Scan")
       IN IF left # {} THEN \E s \in left : Finish(p, s, again)
          ELSE IF logs # {}
          THEN Adopt(p, [NoJob EXCEPT !.dir = First(InOrder(InodeList, logs))],
                     Do("Cross4_ClearLog") \o Durably("Rename8_UnmarkDirectory") \o again)
          ELSE Adopt(p, NoJob, SweepSteps(walk))

-----------------------------------------------------------------------------
Init == MachineInit

Step(p) ==
    \/ SharedStep(p)
    \/ Resolve(p) \/ Search(p)
    \/ Rename3_MarkDirectory(p) \/ Rename8_UnmarkDirectory(p)
    \/ Cross1_WriteLog(p) \/ Cross2_SetDirty(p) \/ Cross4_ClearLog(p)
    \/ Link_AddLink(p) \/ Delete3_DropLink(p)
    \/ Delete6_Skip(p) \/ Delete6_FindEmpty(p) \/ Delete6_UnlinkBlock(p)
    \/ Lock_SetFlag(p) \/ Lock_SetStamp(p) \/ Timeout_Notice(p) \/ Timeout_TakeOver(p)
    \/ Help_Scan(p) \/ Recover_Scan(p)

Next ==
    \/ \E p \in Procs : Call(p)
    \/ \E p \in Actors : Step(p)
    \/ Crash \/ Finished

Spec == Init /\ [][Next]_vars

NoDeadlock == NoCircularWait({"Lock_SetFlag"})
=============================================================================
