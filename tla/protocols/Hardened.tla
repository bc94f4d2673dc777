------------------------------ MODULE Hardened ------------------------------
(* The protocol that libsimurghfs implements: the paper's steps, with the    *)
(* fixes listed in Fixes. Every change to a directory has one shape:         *)
(*                                                                           *)
(*   Lock, Search    take all locks, in one order, and decide the result     *)
(*   Prepare         build new objects where nobody sees them; make durable  *)
(*   Announce        from here on a helper finishes the operation            *)
(*   Commit          stores that can be repeated from the top at any point   *)
(*   Retract         from here on a helper only cleans up                    *)
(*   Cleanup         unlock; free each object whose word names this process  *)
(*                                                                           *)
(* Assumed: the kernel can tell whether a process is dead; a process id and  *)
(* a lock word's version are not reused while anyone could confuse them;     *)
(* memory that held one kind of object is safe to read as that kind.         *)
EXTENDS Steps, Properties

Fixes == {
    "death-test",      \* a timeout only makes a waiter ask whether the holder is dead
    "claim",           \* one compare-and-swap picks the one helper of a dead process
    "slot-first",      \* an object is freed only after its slot is durably gone
    "validate",        \* a lookup counts only if the row's lock word stayed free and unchanged
    "target-lock",     \* rename locks the new name's row too
    "lock-order",      \* locks are taken in the order of LockList
    "log-lock",        \* the log entry is written under a lock of its own
    "tree-lock",       \* directories change parent one at a time
    "redo",            \* a helper flushes also the stores that it finds already made
    "slot-mark",       \* a mark in the old slot, not a hash mismatch, shows a rename under way
    "inode-lock",      \* a link count changes under the inode's lock
    "owner",           \* a dirty object names its owner, so that a helper can free it
    "victim-rows",     \* removing or replacing a directory locks all of its rows
    "recovery-flush"}  \* whole-system recovery flushes the rows before it believes them

\* One more, "row-links", is a change of layout: SplitRows is TRUE.

CONSTANT Omit   \* fixes left out, to show that each is needed; {} is the protocol
ASSUME Omit \subseteq Fixes

Has(fix) == fix \notin Omit

-----------------------------------------------------------------------------
(* The lists of steps *)

Moves(j) == j.kind = "rename" /\ j.dir # j.toDir

Prepare(op, j) ==
    If(op.kind = "create", Do("Create1_AllocInode") \o Do("Create1_InitInode"))
    \o If(op.kind \in {"create", "link"}, Do("Create2_AllocEntry") \o Do("Create2_InitEntry"))
    \o If(op.kind = "rename", Do("Rename1_AllocEntry") \o Do("Rename2_InitEntry"))
    \o If(j.tail # Nil, NewBlock(op, j))
    \o If(Moves(j), Do("Cross1_WriteLog"))
    \o If(op.to # Nil, Persist)

DropVictim(j) ==
    Do("Delete2_InvalidateEntry")
    \o (IF j.links > 0 THEN Do("Delete3_DropLink") ELSE Do("Delete3_InvalidateInode"))

(* The mark "move" does the work of the log's dirty bit (cross-directory     *)
(* step 2): the log counts only while a slot bears it, and is never cleared. *)
Mark(j) == IF ~Has("slot-mark") THEN Nil ELSE IF Moves(j) THEN "move" ELSE "rename"

FinishRename == Do("Rename7_SetSlot") \o Persist \o Do("Rename8_ClearSlot") \o Persist

(* Nothing after the last fence needs a flush: mark and sweep rebuilds it all. *)
Commit(j) ==
    CASE j.kind \in {"create", "link"} ->
            If(j.block # Nil, Do("Create4_LinkBlock"))
            \o Do("Create5_SetSlot") \o Persist
            \o (IF j.kind = "link" THEN Do("Link_SetCount") ELSE On("Create6_ClearDirty", "inode"))
            \o On("Create6_ClearDirty", "entry")
            \o If(j.block # Nil, On("Create6_ClearDirty", "block"))
      [] j.kind \in {"unlink", "rmdir"} ->
            IF Has("slot-first") THEN Do("Delete5_ClearSlot") \o Persist \o DropVictim(j)
            ELSE DropVictim(j) \o Release("victim") \o Do("Delete5_ClearSlot") \o Persist
      [] j.kind = "rename" ->
            \* Recovery allocates nothing, so the new slot must exist before the mark does.
            If(j.block # Nil, Do("Create4_LinkBlock") \o Persist)
            \o On("Rename5_RedirectSlot", Mark(j)) \o Persist
            \o FinishRename
            \o If(Moves(j) /\ IsDir(mem, j.inode), Do("Cross4_SetParent"))
            \o Do("Rename6_InvalidateEntry")
            \o If(j.victim # Nil, DropVictim(j))
            \o On("Create6_ClearDirty", "entry")
            \o If(j.block # Nil, On("Create6_ClearDirty", "block"))

(* The blocks below the rows of `parent` from `row` on: leaves first and one *)
(* at a time, so that a helper finds the rest still linked.                  *)
RECURSIVE FreeBlocks(_, _)
FreeBlocks(parent, row) ==
    IF row > Len(RowList) THEN <<>>
    ELSE LET line == <<parent, RowList[row]>>
             block == mem[line].next
         IN If(block # Nil,
               FreeBlocks(block, 1) \o On("Delete6_InvalidateBlock", line) \o Release(block))
            \o FreeBlocks(parent, row + 1)

RECURSIVE FreeAll(_)
FreeAll(objects) ==
    IF objects = <<>> THEN <<>>
    ELSE LET o == Head(objects)
         IN If(H(mem, o).valid, On("Free_Invalidate", o))
            \o If(o \in Inodes /\ IsDir(mem, o), FreeBlocks(o, 1))
            \o Release(o) \o FreeAll(Tail(objects))

(* The orders in which entries may be freed. AsBuilt widens this. *)
EntryOrders == {EntryList}

(* A block that is half freed comes first, and one that was never linked last. *)
Owned(q, entries) ==
    SelectSeq(SelectSeq(BlockList, Dying) \o entries \o InodeList
                  \o SelectSeq(BlockList, LAMBDA b : ~Dying(b)),
              LAMBDA o : H(mem, o).owner = q)

UnlockAll(q) == Each("Unlock", InOrder(LockList, LocksOf(q)))

(* A helper needs no scan for this: a process notes a lock or an object in   *)
(* its record before it tries to take it, and the word says whether it did.  *)
Cleanup(p, q, entries) ==
    UnlockAll(q)
    \o If(p = q \/ Has("owner"), FreeAll(Owned(q, entries)))

LockAll(locks) == Each("Lock", InOrder(LockList, locks))

FirstLocks(op, j) ==
    LET rows == RowLocks(op, j)
        log == If(IsCross(op) /\ j.dir # Nil /\ Has("log-lock"), <<LogLock(j.dir)>>)
    IN IF op.kind = "rename" /\ ~Has("target-lock") THEN LockAll({rows[1]} \cup Range(log))
       ELSE IF IsCross(op) /\ ~Has("lock-order") THEN Each("Lock", rows \o log)
       ELSE LockAll(Range(rows \o log))

LookupSteps(op, j) ==
    LET reads == Do("Lookup_ReadRow") \o Do("Lookup_ReadEntry")
    IN IF j.dir = Nil \/ ~Has("validate") THEN reads
       ELSE On("Lookup_Begin", RowLock(j.dir, op.from[2])) \o reads \o Do("Lookup_Validate")

Call(p) ==
    /\ Ready(p)
    /\ \E op \in Choices(p) :
          Begin(p, op, IF op.kind = "lookup" THEN LookupSteps(op, NewJob(op))
                       ELSE FirstLocks(op, NewJob(op)) \o Do("Search"))

-----------------------------------------------------------------------------
(* Locking and searching *)

(* Create step 3, delete step 1, rename step 4, cross-directory step 3. One  *)
(* compare-and-swap, a fence by P6, stores the owner and a new version.      *)
Lock(p) ==
    /\ At(p, "Lock") /\ Arg(p) \notin DOMAIN lock /\ Continue(p)
    /\ lock' = (Arg(p) :> p) @@ lock
    /\ local' = [q \in Actors |->
                    IF q = p THEN [local[p] EXCEPT !.held = @ \cup {Arg(p)}]
                    ELSE IF local[q].watch = Arg(p) THEN [local[q] EXCEPT !.watch = Nil]
                    ELSE local[q]]
    /\ FenceBy(p)
    /\ UNCHANGED <<job, result, outside, misfreed, history>>

(* The locks that only the search shows to be needed, and that p lacks. *)
Lacking(p, j) ==
    LET counted == IF j.kind = "link" THEN j.inode ELSE j.victimInode
        removesDir == IsDir(mem, j.victimInode) /\ (j.kind = "rmdir" \/ IsDir(mem, j.inode))
    IN ((IF counted # Nil /\ ~IsDir(mem, counted) /\ Has("inode-lock")
         THEN {InodeLock(counted)} ELSE {})
        \cup (IF removesDir /\ Has("victim-rows") THEN {j.victimInode} \X Rows ELSE {})
        \cup (IF Moves(j) /\ IsDir(mem, j.inode) /\ Has("tree-lock") THEN {TreeLock} ELSE {}))
       \ local[p].held

InLockOrder(held, more) ==
    InOrder(LockList, held) \o InOrder(LockList, more) = InOrder(LockList, held \cup more)

SearchAgain(p, steps) ==
    /\ Then(p, steps \o Do("Search"))
    /\ UNCHANGED <<pm, lock, job, local, result, outside, misfreed, history>>

Search_LockMore(p) ==
    /\ At(p, "Search")
    /\ LET more == Lacking(p, Survey(p).job)
       IN more # {} /\ InLockOrder(local[p].held, more) /\ SearchAgain(p, LockAll(more))

(* The set of locks only grows, so this ends. *)
Search_Relock(p) ==
    /\ At(p, "Search")
    /\ LET more == Lacking(p, Survey(p).job)
       IN /\ ~InLockOrder(local[p].held, more)
          /\ SearchAgain(p, UnlockAll(p) \o LockAll(local[p].held \cup more))

Search(p) ==
    /\ At(p, "Search")
    /\ LET s == Survey(p)
       IN /\ Lacking(p, s.job) = {}
          /\ Decide(p, s, IF s.changes THEN Prepare(call[p], s.job) \o Do("Announce")
                          ELSE UnlockAll(p))

-----------------------------------------------------------------------------
(* Changing the directory *)

Alloc_Fail(p) ==
    /\ \/ At(p, "Create1_AllocInode") /\ Candidates(InodeList) = {}
       \/ (At(p, "Create2_AllocEntry") \/ At(p, "Rename1_AllocEntry")) /\ Candidates(EntryList) = {}
       \/ At(p, "Create4_AllocBlock") /\ Candidates(BlockList) = {}
    /\ todo' = [todo EXCEPT ![p] = Cleanup(p, p, EntryList) \o Do("Return") \o Idle]
    /\ result' = [result EXCEPT ![p] = "ENOSPC"]
    /\ UNCHANGED <<pm, lock, job, local, outside, misfreed, history>>

Cross1_WriteLog(p) ==
    /\ At(p, "Cross1_WriteLog")
    /\ LET log == <<job[p].dir, "log">> IN Write(p, log, [mem[log] EXCEPT !.toDir = job[p].toDir])

(* One store to DRAM, after the rest of the record. *)
Announce(p) ==
    /\ At(p, "Announce")
    /\ Adopt(p, [job[p] EXCEPT !.announced = TRUE], Commit(job[p]) \o Do("Retract"))

(* Counts are stored, not added to, so that repeating the step does no harm. *)
Link_SetCount(p) ==
    At(p, "Link_SetCount") /\ WriteHead(p, Job(p).inode, [links |-> Job(p).links])

Delete3_DropLink(p) ==
    At(p, "Delete3_DropLink") /\ WriteHead(p, Job(p).victimInode, [links |-> Job(p).links])

Delete3_InvalidateInode(p) ==
    At(p, "Delete3_InvalidateInode") /\ Continue(p) /\ Invalidate(p, Job(p).victimInode)

(* A block is freed only with its directory, which nobody reads any more.    *)
(* The argument is the row that links to it. This step also clears that link.*)
Delete6_InvalidateBlock(p) ==
    /\ At(p, "Delete6_InvalidateBlock") /\ Continue(p)
    /\ LET block == mem[Arg(p)].next
           contents == (<<block, "head">> :> Condemned(p, block))
                           @@ (Arg(p) :> [mem[Arg(p)] EXCEPT !.next = Nil])
       IN /\ StoreLines(contents) /\ Wrote(p, DOMAIN contents)
          /\ misfreed' = IF H(mem, block).valid /\ ~H(mem, block).dirty THEN misfreed
                         ELSE misfreed \cup {block}
    /\ UNCHANGED <<lock, job, result, outside, history>>

(* One store to DRAM. It comes before any object is released or any lock is, *)
(* so Commit is never repeated on something that another process has taken.  *)
Retract(p) ==
    /\ At(p, "Retract") /\ \E entries \in EntryOrders : Then(p, Cleanup(p, Self(p), entries))
    /\ job' = [job EXCEPT ![Self(p)] = [NoJob EXCEPT !.helper = Job(p).helper]]
    /\ UNCHANGED <<pm, lock, local, result, outside, misfreed, history>>

-----------------------------------------------------------------------------
(* Lookups store nothing. A writer unlocks only after its last fence, so a   *)
(* lookup never reports what a power failure could take back.                *)

Lookup_Begin(p) ==
    /\ At(p, "Lookup_Begin") /\ Arg(p) \notin DOMAIN lock /\ Continue(p)
    /\ local' = [local EXCEPT ![p].watch = Arg(p)]
    /\ UNCHANGED <<pm, lock, job, result, outside, misfreed, history>>

Lookup_Validate(p) ==
    /\ At(p, "Lookup_Validate") /\ local[p].watch # Nil /\ Continue(p)
    /\ local' = [local EXCEPT ![p].watch = Nil]
    /\ UNCHANGED <<pm, lock, job, result, outside, misfreed, history>>

Lookup_Retry(p) ==
    /\ At(p, "Lookup_Validate") /\ local[p].watch = Nil
    /\ Then(p, LookupSteps(call[p], job[p]))
    /\ result' = [result EXCEPT ![p] = Nil]
    /\ UNCHANGED <<pm, lock, job, local, outside, misfreed, history>>

-----------------------------------------------------------------------------
(* Lock-timeout recovery. A helper claims the dead process, not one lock,    *)
(* and acts in its name. It needs no further lock, so it never waits, and    *)
(* its own locks can stay held. If it dies the next helper starts over.      *)

MayClaim(q) ==
    /\ status[q] = "dead" \/ (status[q] = "alive" /\ ~Has("death-test"))
    /\ IF job[q].helper = Nil THEN TRUE ELSE status[job[q].helper] # "alive" \/ ~Has("claim")

Claim(p, q) ==
    /\ MayClaim(q)
    /\ job' = [job EXCEPT ![q].helper = p]
    /\ local' = [local EXCEPT ![p].as = q]
    /\ todo' = [todo EXCEPT ![p] = If(job[q].announced, Commit(job[q]))
                                       \o Do("Retract") \o Do("Help_Done") \o @]
    /\ FenceBy(p)
    /\ UNCHANGED <<lock, result, outside, misfreed, history>>

(* Whom a waiter for lock `l` may ask about. AsBuilt widens this. *)
Suspects(l) == IF l \in DOMAIN lock THEN {lock[l]} ELSE {}

(* The timeout may be of any length, even zero. *)
Timeout_Claim(p) ==
    /\ At(p, "Lock") \/ At(p, "Lookup_Begin")
    /\ \E q \in Suspects(Arg(p)) : Claim(p, q)

(* Between operations: for the dead whose locks nobody wants, or who held none. *)
Reap_Claim(p) == Ready(p) /\ \E q \in Procs : status[q] = "dead" /\ Claim(p, q)

Help_Done(p) ==
    /\ At(p, "Help_Done") /\ Continue(p)
    /\ status' = [status EXCEPT ![Self(p)] = "reaped"]
    /\ job' = [job EXCEPT ![Self(p)] = NoJob]
    /\ local' = [local EXCEPT ![p].as = Nil, ![p].wrote = {}]
    /\ SeeForget({Self(p)})
    /\ UNCHANGED <<pm, lock, result, phase, started, crashes, misfreed>>

-----------------------------------------------------------------------------
(* Whole-system recovery: a marked slot is the only half-done work there is. *)

Recover_Scan(p) ==
    /\ At(p, "Recover_Scan")
    /\ LET walk == Walk(mem)
           Marked(s) == IF Has("slot-mark") THEN SlotAt(mem, s.pos).mark # Nil
                        ELSE Misplaced(mem, s.dir, s.pos)
           ToDir(s) == IF SlotAt(mem, s.pos).mark = "move" THEN mem[<<s.dir, "log">>].toDir
                       ELSE s.dir
           \* A mark that cannot be followed stays, for NoDangling to report.
           marked == {s \in walk : /\ Marked(s) /\ s.inode # Nil /\ ToDir(s) # Nil
                                   /\ RenameJob(s, ToDir(s)).to # Nil}
       IN IF marked = {} THEN Adopt(p, NoJob, SweepSteps(walk))
          ELSE \E s \in marked :
                  Adopt(p, RenameJob(s, ToDir(s)), FinishRename \o Do("Recover_Scan"))

-----------------------------------------------------------------------------
Init == MachineInit

Step(p) ==
    \/ SharedStep(p)
    \/ Lock(p) \/ Search(p) \/ Search_LockMore(p) \/ Search_Relock(p)
    \/ Alloc_Fail(p) \/ Cross1_WriteLog(p) \/ Announce(p) \/ Retract(p)
    \/ Link_SetCount(p) \/ Delete3_DropLink(p)
    \/ Delete3_InvalidateInode(p) \/ Delete6_InvalidateBlock(p)
    \/ Lookup_Begin(p) \/ Lookup_Validate(p) \/ Lookup_Retry(p)
    \/ Timeout_Claim(p) \/ Help_Done(p) \/ Recover_Scan(p)

Next ==
    \/ \E p \in Procs : Call(p) \/ Reap_Claim(p)
    \/ \E p \in Actors : Step(p)
    \/ Crash \/ Finished

Spec == Init /\ [][Next]_vars

(* This is ENABLED Step(p), which TLC takes seconds a state to evaluate, so   *)
(* long as only these two steps can block. Were another to, TLC would report *)
(* a deadlock once CrashesEnd has closed the other way out.                  *)
CanStep(p) ==
    IF At(p, "Lock") \/ At(p, "Lookup_Begin")
    THEN Arg(p) \notin DOMAIN lock \/ MayClaim(lock[Arg(p)]) ELSE Busy(p)

(* Only once: a step that is always enabled would hide every deadlock. *)
CrashesEnd ==
    /\ crashes # <<>> /\ crashes' = <<>>
    /\ UNCHANGED <<pm, lock, job, todo, local, result, status, phase, started, misfreed, history>>

(* Weak fairness of each Step(p), which always changes todo[p]. *)
FairSpec ==
    /\ Init /\ [][Next \/ CrashesEnd]_vars
    /\ \A p \in Actors : []<>~CanStep(p) \/ []<><<todo'[p] # todo[p]>>_todo

NoDeadlock == NoCircularWait({"Lock", "Lookup_Begin"})
=============================================================================
