------------------------------- MODULE Machine ------------------------------
(* What both protocols share: processes that work through a list of          *)
(* steps, the locks, and the ways to crash.                                  *)
(*                                                                           *)
(* A step is <<name>> or <<name, argument>>. The action of the same name     *)
(* takes it off the list, so a protocol reads as the lists that it builds.   *)
EXTENDS Layout, PMem, Refinement

(* The crashes that a behaviour may have, in order: each item is a set of    *)
(* kinds, "death" and "power". Any of them may fail to happen.               *)
CONSTANT Crashes

VARIABLES
    \* Shared DRAM: outlives a process, but not the power.
    lock,       \* held lock -> the process that its word names
    job,        \* process -> the objects and positions that its operation works on
    \* Private: dies with its process.
    todo,       \* process -> its remaining steps, ending in Idle
    local,      \* process -> see NoLocal
    result,     \* process -> what its call will return
    \* The world outside, and bookkeeping.
    status,     \* process -> "alive", "dead", or "reaped" once a helper has cleaned up
    phase,      \* "up", "off" or "recovering"
    started,    \* process -> how many operations of its script it has called
    crashes,    \* what is left of Crashes
    misfreed    \* objects that were freed while free, or while in use again

outside == <<status, phase, started, crashes>>
vars == <<pm, lock, job, todo, local, result, outside, misfreed, history>>

Locks == {<<"volume", "tree">>} \cup (Inodes \X (Rows \cup {"log", "links"}))

(* NoLocal and NoJob say what the fields mean. *)
Locals == [as : OrNil(Procs), held : SUBSET Locks, wrote : SUBSET Lines,
           watch : OrNil(Locks), seen : SUBSET Entries]

Jobs == [kind : OrNil(Kinds), dir : OrNil(Inodes), toDir : OrNil(Inodes),
         from : OrNil(AllPositions), to : OrNil(AllPositions),
         entry : OrNil(Entries), inode : OrNil(Inodes), old : OrNil(Entries),
         victim : OrNil(Entries), victimInode : OrNil(Inodes), links : Nat,
         block : OrNil(Blocks), tail : OrNil(RowLines), announced : BOOLEAN, helper : OrNil(Procs)]

IsStepList(steps) ==
    /\ \A i \in 1..Len(steps) : steps[i][1] \in STRING /\ Len(steps[i]) <= 2
    /\ steps[Len(steps)] = <<"Idle">>

TypeOK ==
    /\ PMemTypeOK(Lines, CanHold, Actors) /\ HistoryTypeOK
    /\ \A l \in DOMAIN lock : l \in Locks /\ lock[l] \in Procs
    /\ job \in [Actors -> Jobs]
    /\ DOMAIN todo = Actors /\ \A p \in Actors : IsStepList(todo[p])
    /\ local \in [Actors -> Locals]
    /\ result \in [Procs -> OrNil(Results)]
    /\ status \in [Procs -> {"alive", "dead", "reaped"}]
    /\ phase \in {"up", "off", "recovering"}
    /\ started \in [Procs -> Nat]
    /\ crashes \in Seq(SUBSET {"death", "power"})
    /\ misfreed \subseteq Objects

NoLocal == [
    as |-> Nil,       \* the dead process whose operation this one is finishing
    held |-> {},      \* the locks that it believes it holds
    wrote |-> {},     \* the lines that its next Flush covers
    watch |-> Nil,    \* the lock whose word is still as its lookup first read it
    seen |-> {}]      \* the entries that its lookup found in the row

NoJob == [
    kind |-> Nil,
    dir |-> Nil, toDir |-> Nil,   \* the directories' inodes
    from |-> Nil, to |-> Nil,     \* the positions of the old and the new name
    entry |-> Nil,                \* the new entry
    inode |-> Nil,                \* the inode that it names
    old |-> Nil,                  \* the entry that a rename leaves behind
    victim |-> Nil,               \* the entry that is deleted or replaced
    victimInode |-> Nil,          \* the victim's inode
    links |-> 0,                  \* the link count to store
    block |-> Nil, tail |-> Nil,  \* a new hash block, and the line that will link to it
    announced |-> FALSE,          \* helpers may rely on the fields above
    helper |-> Nil]               \* who has claimed this record after its owner's death

Idle == <<<<"Idle">>>>
At(p, name) == todo[p][1][1] = name
Arg(p) == todo[p][1][2]
Busy(p) == ~At(p, "Idle")

Do(name) == <<<<name>>>>
On(name, arg) == <<<<name, arg>>>>
Each(name, list) == [i \in 1..Len(list) |-> <<name, list[i]>>]
If(condition, steps) == IF condition THEN steps ELSE <<>>
Persist == Do("Flush") \o Do("Fence")

Continue(p) == todo' = [todo EXCEPT ![p] = Tail(@)]
Then(p, steps) == todo' = [todo EXCEPT ![p] = steps \o Tail(@)]

Self(p) == IF local[p].as = Nil THEN p ELSE local[p].as
Job(p) == job[Self(p)]

-----------------------------------------------------------------------------
(* Locks. A row lock belongs to a row of the first block and covers all that *)
(* hangs from that row.                                                      *)

RowLock(dir, name) == <<dir, RowOf(name, 1)>>
LogLock(dir) == <<dir, "log">>
InodeLock(i) == <<i, "links">>
TreeLock == <<"volume", "tree">>

RECURSIVE DirectoryLocks(_)
DirectoryLocks(dirs) ==
    IF dirs = <<>> THEN <<>>
    ELSE [r \in DOMAIN RowList |-> <<Head(dirs), RowList[r]>>]
            \o <<LogLock(Head(dirs))>> \o DirectoryLocks(Tail(dirs))

LockList ==
    <<TreeLock>> \o DirectoryLocks(InodeList)
        \o [i \in DOMAIN InodeList |-> InodeLock(InodeList[i])]

LocksOf(p) == {l \in DOMAIN lock : lock[l] = p}

Unlock(p) ==
    /\ At(p, "Unlock") /\ Continue(p)
    /\ lock' = [l \in DOMAIN lock \ {Arg(p)} |-> lock[l]]
    /\ local' = [local EXCEPT ![p].held = @ \ {Arg(p)}]
    /\ UNCHANGED <<pm, job, result, outside, misfreed, history>>

-----------------------------------------------------------------------------
(* Calls and returns *)

MachineInit ==
    /\ PMemInit(InitialMemory) /\ HistoryInit
    /\ lock = <<>>
    /\ job = [p \in Actors |-> NoJob]
    /\ todo = [p \in Actors |-> Idle]
    /\ local = [p \in Actors |-> NoLocal]
    /\ result = [p \in Procs |-> Nil]
    /\ status = [p \in Procs |-> "alive"]
    /\ phase = "up"
    /\ started = [p \in Procs |-> 0]
    /\ crashes = Crashes
    /\ misfreed = {}

Ready(p) == ~Busy(p) /\ phase = "up" /\ status[p] = "alive"

Choices(p) == IF started[p] < Len(Setup.script[p]) THEN Setup.script[p][started[p] + 1] ELSE {}

(* The caller holds its directories' inodes from earlier lookups. They may be *)
(* removed and used again at any time, which the id in the inode gives away. *)
NewJob(op) ==
    LET Handle(place) == IF place = Nil THEN Nil ELSE InodeWithId(mem, place[1])
    IN [NoJob EXCEPT !.kind = op.kind, !.dir = Handle(op.from), !.toDir = Handle(op.to)]

RowLocks(op, j) ==
    If(j.dir # Nil, <<RowLock(j.dir, op.from[2])>>)
        \o If(j.toDir # Nil, <<RowLock(j.toDir, op.to[2])>>)

Begin(p, op, steps) ==
    /\ SeeCall(p, op)
    /\ job' = [job EXCEPT ![p] = NewJob(op)]
    /\ todo' = [todo EXCEPT ![p] = steps \o Do("Return") \o Idle]
    /\ started' = [started EXCEPT ![p] = @ + 1]
    /\ UNCHANGED <<pm, lock, local, result, status, phase, crashes, misfreed>>

Return(p) ==
    /\ At(p, "Return") /\ Continue(p)
    /\ SeeReturn(p, result[p])
    /\ job' = [job EXCEPT ![p] = NoJob]
    /\ local' = [local EXCEPT ![p] = NoLocal]
    /\ result' = [result EXCEPT ![p] = Nil]
    /\ UNCHANGED <<pm, lock, outside, misfreed>>

-----------------------------------------------------------------------------
(* Crashes *)

Spend(kind) ==
    \E i \in DOMAIN crashes :
        /\ kind \in crashes[i] /\ \A k \in 1..(i - 1) : kind \notin crashes[k]
        /\ crashes' = SubSeq(crashes, i + 1, Len(crashes))

RecoverySteps == Do("Recover_FlushRows") \o Do("Fence") \o Do("Recover_Scan") \o Idle

StepsAfterPowerOn == RecoverySteps

(* P10. A record that was not announced may be half written, so it is wiped: *)
(* no helper can rely on it. When the first opener dies the next starts anew.*)
Die(p) ==
    /\ Busy(p) /\ Spend("death")
    /\ Abandon({p})
    /\ local' = [local EXCEPT ![p] = NoLocal]
    /\ job' = [job EXCEPT ![p] = IF @.announced THEN @ ELSE NoJob]
    /\ IF p = Boot
       THEN todo' = [todo EXCEPT ![p] = RecoverySteps] /\ UNCHANGED <<status, result>>
       ELSE /\ todo' = [todo EXCEPT ![p] = Idle]
            /\ status' = [status EXCEPT ![p] = "dead"]
            /\ result' = [result EXCEPT ![p] = Nil]
    /\ UNCHANGED <<lock, phase, started, misfreed, history>>

(* After recovery each process goes on with the next operation of its script. *)
LoseDram(bootSteps) ==
    /\ Abandon(Actors) /\ SeeForget(Procs)
    /\ lock' = <<>>
    /\ job' = [p \in Actors |-> NoJob]
    /\ todo' = [p \in Actors |-> IF p = Boot THEN bootSteps ELSE Idle]
    /\ local' = [p \in Actors |-> NoLocal]
    /\ result' = [p \in Procs |-> Nil]
    /\ status' = [p \in Procs |-> "alive"]
    /\ UNCHANGED <<started, misfreed>>

PowerFailure ==
    /\ phase # "off" /\ Spend("power")
    /\ phase' = "off"
    /\ LoseDram(Idle)

PowerOn ==
    /\ phase = "off" /\ phase' = "recovering"
    /\ LoseCache
    /\ todo' = [todo EXCEPT ![Boot] = StepsAfterPowerOn]
    /\ UNCHANGED <<lock, job, local, result, status, started, crashes, misfreed, history>>

(* Every user is dead and the power is still on. The next opener starts from *)
(* new DRAM, over a cache that holds the dead processes' unflushed stores.   *)
Reopen ==
    /\ phase = "up" /\ \A p \in Procs : status[p] # "alive"
    /\ phase' = "recovering"
    /\ LoseDram(RecoverySteps)
    /\ UNCHANGED crashes

Crash == (\E p \in Actors : Die(p)) \/ PowerFailure \/ PowerOn \/ Reopen

(* Lets TLC tell the end of the scripts from a deadlock. *)
Finished ==
    /\ phase = "up" /\ \A p \in Procs : ~Busy(p) /\ (status[p] = "alive" => Choices(p) = {})
    /\ UNCHANGED vars
=============================================================================
