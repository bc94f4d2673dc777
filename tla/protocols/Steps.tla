-------------------------------- MODULE Steps -------------------------------
(* The loads, stores, flushes and fences that both protocols are made of.    *)
(* The digit in a name is the step's number in section 4.3 of the paper.     *)
(*                                                                           *)
(* Most steps store one word. The Init steps, Free_Zero and Recover_Sweep    *)
(* store several, and a line is not torn here: in the hardened protocol      *)
(* nothing relies on those words until the step is over and, where it        *)
(* matters, fenced.                                                          *)
EXTENDS Machine

(* Which free objects the allocator may hand out. Models narrow this. *)
Candidates(list) == {o \in Range(list) : IsFree(mem, o)}

(* Whether the next Flush covers a store that found its value already there. *)
FlushesRepeats == TRUE

Wrote(p, lines) == local' = [local EXCEPT ![p].wrote = @ \cup lines]

Put(p, line, content) ==
    /\ Store(line, content)
    /\ Wrote(p, IF FlushesRepeats \/ content # mem[line] THEN {line} ELSE {})
    /\ UNCHANGED <<lock, job, result, outside, history>>

Write(p, line, content) == Put(p, line, content) /\ Continue(p) /\ UNCHANGED misfreed

WriteHead(p, o, fields) == Write(p, <<o, "head">>, fields @@ H(mem, o))

WriteSlot(p, pos, slot) == Write(p, LineOf(pos), [mem[LineOf(pos)] EXCEPT !.slots[pos[3]] = slot])

WriteLines(p, contents) ==
    /\ StoreLines(contents) /\ Wrote(p, DOMAIN contents) /\ Continue(p)
    /\ UNCHANGED <<lock, job, result, outside, misfreed, history>>

(* Sets the object's fields and clears its other lines, which recovery leaves as they were. *)
Initialise(p, o, fields) ==
    WriteLines(p, [line \in LinesOf(o) |->
                      IF line[2] = "head" THEN fields @@ mem[line] ELSE Blank[line]])

(* A step names an object outright, or by its field in the job. *)
Object(p) == IF Arg(p) \in Objects THEN Arg(p) ELSE Job(p)[Arg(p)]

(* clwb of each line stored to since the last Flush. *)
Flush(p) ==
    /\ At(p, "Flush") /\ Continue(p)
    /\ FlushLines(p, local[p].wrote)
    /\ local' = [local EXCEPT ![p].wrote = {}]
    /\ UNCHANGED <<lock, job, result, outside, misfreed, history>>

Fence(p) ==
    /\ At(p, "Fence") /\ Continue(p)
    /\ FenceBy(p)
    /\ UNCHANGED <<lock, job, local, result, outside, misfreed, history>>

-----------------------------------------------------------------------------
(* The object allocator. Bits (valid, dirty) go from free (0, 0) to new      *)
(* (1, 1), live (1, 0), dying (0, 1) and free again. While the dirty bit is  *)
(* set the same word names an owner, which only the hardened protocol reads. *)

(* One compare-and-swap. *)
Allocate(p, o, j) ==
    /\ LockedStore(p, <<o, "head">>, WithBits(H(mem, o), TRUE, TRUE, p))
    /\ job' = [job EXCEPT ![p] = j]
    /\ Wrote(p, {<<o, "head">>}) /\ Continue(p)
    /\ UNCHANGED <<lock, result, outside, misfreed, history>>

FreeStep(p, o, head, proper) ==
    /\ Put(p, <<o, "head">>, head)
    /\ misfreed' = IF proper THEN misfreed ELSE misfreed \cup {o}

Dying(o) == ~H(mem, o).valid /\ H(mem, o).dirty

Condemned(p, o) == WithBits(H(mem, o), FALSE, TRUE, Self(p))

(* For a live object. A helper may repeat it. *)
Invalidate(p, o) ==
    FreeStep(p, o, Condemned(p, o),
             (H(mem, o).valid /\ ~H(mem, o).dirty) \/ H(mem, o) = Condemned(p, o))

(* For a new object that is not needed after all. *)
Free_Invalidate(p) ==
    /\ At(p, "Free_Invalidate") /\ Continue(p)
    /\ FreeStep(p, Object(p), Condemned(p, Object(p)), H(mem, Object(p)).owner = Self(p))

Free_Zero(p) ==
    /\ At(p, "Free_Zero") /\ Continue(p)
    /\ LET o == Object(p)
           head == H(mem, o)
       IN FreeStep(p, o, WithBits(Blank[<<o, "head">>], head.valid, head.dirty, head.owner),
                   Dying(o))

Free_Release(p) ==
    /\ At(p, "Free_Release") /\ Continue(p)
    /\ FreeStep(p, Object(p), WithBits(H(mem, Object(p)), FALSE, FALSE, Nil), Dying(Object(p)))

Release(o) == On("Free_Zero", o) \o On("Free_Release", o)

-----------------------------------------------------------------------------
(* Create and link *)

Create1_AllocInode(p) ==
    /\ At(p, "Create1_AllocInode")
    /\ \E i \in Candidates(InodeList) : Allocate(p, i, [job[p] EXCEPT !.inode = i])

Create1_InitInode(p) ==
    /\ At(p, "Create1_InitInode")
    /\ LET fields == [id |-> call[p].id, links |-> 1,
                      parent |-> IF call[p].id \in DirIds THEN job[p].toDir ELSE Nil]
       IN IF call[p].id \in DirIds THEN Initialise(p, job[p].inode, fields)
          ELSE WriteHead(p, job[p].inode, fields)

AllocEntry(p) == \E e \in Candidates(EntryList) : Allocate(p, e, [job[p] EXCEPT !.entry = e])
InitEntry(p) == WriteHead(p, job[p].entry, [name |-> call[p].to[2], inode |-> job[p].inode])

Create2_AllocEntry(p) == At(p, "Create2_AllocEntry") /\ AllocEntry(p)
Create2_InitEntry(p) == At(p, "Create2_InitEntry") /\ InitEntry(p)

(* The argument is the row that the new name will have in the new block. *)
Create4_AllocBlock(p) ==
    /\ At(p, "Create4_AllocBlock")
    /\ \E b \in Candidates(BlockList) :
          Allocate(p, b, [job[p] EXCEPT !.block = b, !.to = <<b, Arg(p), 1>>])

Create4_InitBlock(p) == At(p, "Create4_InitBlock") /\ Initialise(p, job[p].block, <<>>)

Create4_LinkBlock(p) ==
    /\ At(p, "Create4_LinkBlock")
    /\ Write(p, Job(p).tail, [mem[Job(p).tail] EXCEPT !.next = Job(p).block])

NewBlock(op, j) ==
    On("Create4_AllocBlock", RowOf(op.to[2], Len(Chain(mem, j.toDir, op.to[2])) + 1))
        \o Do("Create4_InitBlock")

Create5_SetSlot(p) ==
    At(p, "Create5_SetSlot") /\ WriteSlot(p, Job(p).to, Slot(Job(p).entry, Nil))

Create6_ClearDirty(p) ==
    At(p, "Create6_ClearDirty") /\ WriteHead(p, Object(p), [dirty |-> FALSE, owner |-> Nil])

-----------------------------------------------------------------------------
(* Delete and rename *)

Delete2_InvalidateEntry(p) ==
    At(p, "Delete2_InvalidateEntry") /\ Continue(p) /\ Invalidate(p, Job(p).victim)

Delete5_ClearSlot(p) == At(p, "Delete5_ClearSlot") /\ WriteSlot(p, Job(p).from, Nil)

Rename1_AllocEntry(p) == At(p, "Rename1_AllocEntry") /\ AllocEntry(p)
Rename2_InitEntry(p) == At(p, "Rename2_InitEntry") /\ InitEntry(p)

(* The argument is the mark that goes into the slot's word, or Nil. *)
Rename5_RedirectSlot(p) ==
    At(p, "Rename5_RedirectSlot") /\ WriteSlot(p, Job(p).from, Slot(Job(p).entry, Arg(p)))

Rename6_InvalidateEntry(p) ==
    At(p, "Rename6_InvalidateEntry") /\ Continue(p) /\ Invalidate(p, Job(p).old)

(* Over an existing name, this one store also takes the victim out. *)
Rename7_SetSlot(p) ==
    At(p, "Rename7_SetSlot") /\ WriteSlot(p, Job(p).to, Slot(Job(p).entry, Nil))

Rename8_ClearSlot(p) == At(p, "Rename8_ClearSlot") /\ WriteSlot(p, Job(p).from, Nil)

Cross4_SetParent(p) ==
    At(p, "Cross4_SetParent") /\ WriteHead(p, Job(p).inode, [parent |-> Job(p).toDir])

-----------------------------------------------------------------------------
(* Reading the directory *)

Gone(dir, place) == place # Nil /\ (dir = Nil \/ ~H(mem, dir).valid \/ H(mem, dir).id # place[1])

IdOf(i) == IF i = Nil THEN Nil ELSE IF H(mem, i).id = Nil THEN "garbage" ELSE H(mem, i).id

(* What p's operation finds: its verdict, whether it has anything to change, *)
(* and its job filled in.                                                    *)
Survey(p) ==
    LET op == call[p]
        j == job[p]
        gone == Gone(j.dir, op.from) \/ Gone(j.toDir, op.to)
        from == IF gone \/ op.from = Nil THEN Nil ELSE Find(mem, j.dir, op.from[2], Nil)
        onto == IF gone \/ op.to = Nil THEN Nil ELSE Find(mem, j.toDir, op.to[2], Nil)
        source == InodeOf(mem, EntryAt(mem, from))
        target == InodeOf(mem, EntryAt(mem, onto))
        victim == CASE op.kind \in {"unlink", "rmdir"} -> EntryAt(mem, from)
                    [] op.kind = "rename" /\ from # Nil /\ source # target -> EntryAt(mem, onto)
                    [] OTHER -> Nil
        victimInode == InodeOf(mem, victim)
        verdict == Verdict(op, gone, IdOf(source), IdOf(target),
                           Used(mem, victimInode) # {}, source \in Above(mem, {j.toDir}))
        to == IF gone \/ op.to = Nil \/ onto # Nil THEN onto ELSE Vacancy(mem, j.toDir, op.to[2])
        chain == Chain(mem, j.toDir, op.to[2])
    IN [verdict |-> verdict,
        changes |-> verdict = "ok" /\ (op.kind = "rename" => source # target),
        job |-> [j EXCEPT
            !.from = from, !.to = to, !.victim = victim, !.victimInode = victimInode,
            !.inode = IF op.kind \in {"link", "rename"} THEN source ELSE @,
            !.old = IF op.kind = "rename" THEN EntryAt(mem, from) ELSE Nil,
            !.tail = IF ~gone /\ op.to # Nil /\ to = Nil THEN LinkLine(chain[Len(chain)]) ELSE Nil,
            !.links = IF victimInode # Nil THEN H(mem, victimInode).links - 1
                      ELSE IF op.kind = "link" /\ source # Nil THEN H(mem, source).links + 1
                      ELSE 0]]

Decide(p, survey, steps) ==
    /\ Then(p, steps)
    /\ job' = [job EXCEPT ![p] = survey.job]
    /\ result' = [result EXCEPT ![p] = survey.verdict]
    /\ UNCHANGED <<pm, lock, local, outside, misfreed, history>>

(* A lookup takes no lock, so anything may happen between its two reads. *)
Lookup_ReadRow(p) ==
    /\ At(p, "Lookup_ReadRow") /\ Continue(p)
    /\ LET dir == job[p].dir
           used == {pos \in Range(Positions(mem, dir, call[p].from[2])) : SlotAt(mem, pos) # Nil}
       IN local' = [local EXCEPT ![p].seen = IF Gone(dir, call[p].from) THEN {}
                                             ELSE {EntryAt(mem, pos) : pos \in used}]
    /\ UNCHANGED <<pm, lock, job, result, outside, misfreed, history>>

Lookup_ReadEntry(p) ==
    /\ At(p, "Lookup_ReadEntry") /\ Continue(p)
    /\ LET found == {e \in local[p].seen : Bears(mem, e, call[p].from[2])}
           id == IdOf(InodeOf(mem, First(InOrder(EntryList, found))))
       IN result' = [result EXCEPT ![p] = IF id = Nil THEN "ENOENT" ELSE id]
    /\ local' = [local EXCEPT ![p].seen = {}]
    /\ UNCHANGED <<pm, lock, job, outside, misfreed, history>>

-----------------------------------------------------------------------------
(* Whole-system recovery. Each protocol has a Recover_Scan that finishes     *)
(* half-done operations; then mark and sweep rebuilds the bits, the link     *)
(* counts and the parent words from what the root reaches.                   *)

(* The rows that recovery makes durable before it believes them. *)
RowsToFlush == RowLines

Recover_FlushRows(p) ==
    /\ At(p, "Recover_FlushRows") /\ Continue(p)
    /\ FlushLines(p, RowsToFlush)
    /\ UNCHANGED <<lock, job, local, result, outside, misfreed, history>>

Swept(walk, reached, o) ==
    LET head == WithBits(H(mem, o), TRUE, FALSE, Nil)
        parent == IF o # Root /\ IsDir(mem, o) THEN (CHOOSE s \in walk : s.inode = o).dir ELSE Nil
    IN IF o \notin reached THEN Blank[<<o, "head">>]
       ELSE IF o \in Inodes THEN [head EXCEPT !.links = LinksTo(walk, o), !.parent = parent]
       ELSE head

SweepSteps(walk) ==
    LET reached == Reached(mem, walk)
        wrong == {o \in Objects : H(mem, o) # Swept(walk, reached, o)}
    IN On("Recover_Sweep", [line \in wrong \X {"head"} |-> Swept(walk, reached, line[1])])
          \o Persist \o Do("Recover_Done")

(* The heads persist independently, so a power failure right after this step *)
(* also stands for one in the middle of it.                                  *)
Recover_Sweep(p) == At(p, "Recover_Sweep") /\ WriteLines(p, Arg(p))

(* The job that finishes the rename whose old slot is `s`, a record of Walk. *)
RenameJob(s, toDir) ==
    LET name == H(mem, s.entry).name
        onto == Find(mem, toDir, name, s.pos)
    IN [NoJob EXCEPT !.kind = "rename", !.dir = s.dir, !.toDir = toDir, !.from = s.pos,
                     !.to = IF onto # Nil THEN onto ELSE Vacancy(mem, toDir, name),
                     !.entry = s.entry, !.inode = s.inode]

Adopt(p, j, steps) ==
    /\ Then(p, steps)
    /\ job' = [job EXCEPT ![p] = j]
    /\ UNCHANGED <<pm, lock, local, result, outside, misfreed, history>>

Recover_Done(p) ==
    /\ At(p, "Recover_Done") /\ Continue(p)
    /\ phase' = "up"
    /\ SeeTree(TreeOf(mem))
    /\ UNCHANGED <<pm, lock, job, local, result, status, started, crashes, misfreed>>

-----------------------------------------------------------------------------
SharedStep(p) ==
    \/ Flush(p) \/ Fence(p) \/ Unlock(p) \/ Return(p)
    \/ Free_Invalidate(p) \/ Free_Zero(p) \/ Free_Release(p)
    \/ Create1_AllocInode(p) \/ Create1_InitInode(p)
    \/ Create2_AllocEntry(p) \/ Create2_InitEntry(p)
    \/ Create4_AllocBlock(p) \/ Create4_InitBlock(p) \/ Create4_LinkBlock(p)
    \/ Create5_SetSlot(p) \/ Create6_ClearDirty(p)
    \/ Delete2_InvalidateEntry(p) \/ Delete5_ClearSlot(p)
    \/ Rename1_AllocEntry(p) \/ Rename2_InitEntry(p) \/ Rename5_RedirectSlot(p)
    \/ Rename6_InvalidateEntry(p) \/ Rename7_SetSlot(p) \/ Rename8_ClearSlot(p)
    \/ Cross4_SetParent(p)
    \/ Lookup_ReadRow(p) \/ Lookup_ReadEntry(p)
    \/ Recover_FlushRows(p) \/ Recover_Sweep(p) \/ Recover_Done(p)
=============================================================================
