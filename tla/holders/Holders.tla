------------------------------- MODULE Holders ------------------------------
(* The death test and the claim, which Hardened takes as one exact step:     *)
(* src/holders.c and src/actors.c, with the kernel's robust mutexes.         *)
(*                                                                           *)
(* Each process has one thread and one thread slot, and is in a PID          *)
(* namespace of its own, so all threads have the same id. The kernel marks a *)
(* dying thread's mutexes, and also the one that it is about to lock or has  *)
(* just unlocked if that shows the same id. A dead thread has a successor.   *)
(*                                                                           *)
(* Left out: a second actor, what a call does, and protection keys.          *)
EXTENDS Naturals, FiniteSets

CONSTANTS Procs,
          Deaths,   \* at most
          Omit,     \* safeguards left out, to show that each is needed
          Nil

Safeguards == {
    "own-slots",    \* a process locks only its own thread slots
    "generation"}   \* a holder is a slot with a count of the threads that died in it

ASSUME Omit \subseteq Safeguards
Has(safeguard) == safeguard \notin Omit

VARIABLES pc,
          slot,         \* the one that a process's thread uses, or Nil
          mutex,        \* of each slot
          generation,   \* of each slot
          holder,       \* the actor's word
          seen,         \* what a thread last read there
          deaths

vars == <<pc, slot, mutex, generation, holder, seen, deaths>>

Names == [slot : Procs, generation : 0..Deaths]
HasMutex == {"renew", "look", "test", "claim", "work", "unlock"}

TypeOK ==
    /\ pc \in [Procs -> {"idle", "lock", "unlocked"} \cup HasMutex]
    /\ slot \in [Procs -> Procs \cup {Nil}]
    /\ mutex \in [Procs -> {"free", "locked", "marked"}]
    /\ generation \in [Procs -> 0..Deaths]
    /\ holder \in Names \cup {Nil}
    /\ seen \in [Procs -> Names \cup {Nil}]
    /\ deaths \in 0..Deaths

Init ==
    /\ pc = [p \in Procs |-> "idle"] /\ slot = [p \in Procs |-> Nil]
    /\ mutex = [s \in Procs |-> "free"] /\ generation = [s \in Procs |-> 0]
    /\ holder = Nil /\ seen = [p \in Procs |-> Nil] /\ deaths = 0

Goto(p, label) == pc' = [pc EXCEPT ![p] = label]
Name(p) == [slot |-> slot[p], generation |-> generation[slot[p]]]
IsDead(name) == mutex[name.slot] = "marked" \/ generation[name.slot] # name.generation

-----------------------------------------------------------------------------
(* From here on the kernel knows which mutex the thread is about to lock. *)
Choose(p) ==
    /\ pc[p] = "idle" /\ Goto(p, "lock")
    /\ \E s \in IF Has("own-slots") THEN {p} ELSE Procs : slot' = [slot EXCEPT ![p] = s]
    /\ UNCHANGED <<mutex, generation, holder, seen, deaths>>

Lock(p) ==
    /\ pc[p] = "lock" /\ mutex[slot[p]] # "locked"
    /\ Goto(p, IF mutex[slot[p]] = "marked" /\ Has("generation") THEN "renew" ELSE "look")
    /\ mutex' = [mutex EXCEPT ![slot[p]] = "locked"]
    /\ UNCHANGED <<slot, generation, holder, seen, deaths>>

Renew(p) ==
    /\ pc[p] = "renew" /\ Goto(p, "look")
    /\ generation' = [generation EXCEPT ![slot[p]] = @ + 1]
    /\ UNCHANGED <<slot, mutex, holder, seen, deaths>>

Look(p) ==
    /\ pc[p] = "look" /\ Goto(p, "test") /\ seen' = [seen EXCEPT ![p] = holder]
    /\ UNCHANGED <<slot, mutex, generation, holder, deaths>>

Test(p) ==
    /\ pc[p] = "test"
    /\ IF seen[p] # Nil /\ ~IsDead(seen[p])
       THEN Goto(p, "look") /\ seen' = [seen EXCEPT ![p] = Nil]
       ELSE Goto(p, "claim") /\ UNCHANGED seen
    /\ UNCHANGED <<slot, mutex, generation, holder, deaths>>

(* One compare-and-swap takes a free actor, or that of a dead holder. *)
Claim(p) ==
    /\ pc[p] = "claim" /\ seen' = [seen EXCEPT ![p] = Nil]
    /\ IF holder = seen[p] THEN Goto(p, "work") /\ holder' = Name(p)
       ELSE Goto(p, "look") /\ UNCHANGED holder
    /\ UNCHANGED <<slot, mutex, generation, deaths>>

Release(p) ==
    /\ pc[p] = "work" /\ Goto(p, "unlock") /\ holder' = Nil
    /\ UNCHANGED <<slot, mutex, generation, seen, deaths>>

Unlock(p) ==
    /\ pc[p] = "unlock" /\ Goto(p, "unlocked") /\ mutex' = [mutex EXCEPT ![slot[p]] = "free"]
    /\ UNCHANGED <<slot, generation, holder, seen, deaths>>

(* Only now does the kernel stop looking at that mutex. *)
Return(p) ==
    /\ pc[p] = "unlocked" /\ Goto(p, "idle") /\ slot' = [slot EXCEPT ![p] = Nil]
    /\ UNCHANGED <<mutex, generation, holder, seen, deaths>>

Die(p) ==
    /\ pc[p] # "idle" /\ deaths < Deaths /\ deaths' = deaths + 1
    /\ mutex' = [mutex EXCEPT ![slot[p]] = IF @ = "locked" THEN "marked" ELSE @]
    /\ Goto(p, "idle") /\ slot' = [slot EXCEPT ![p] = Nil] /\ seen' = [seen EXCEPT ![p] = Nil]
    /\ UNCHANGED <<generation, holder>>

Next ==
    \E p \in Procs : \/ Choose(p) \/ Lock(p) \/ Renew(p) \/ Look(p) \/ Test(p) \/ Claim(p)
                     \/ Release(p) \/ Unlock(p) \/ Return(p) \/ Die(p)

Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------
Working == {p \in Procs : pc[p] = "work"}

(* C14: nobody takes over the call of a live thread. *)
LiveHolderStays == Cardinality(Working) <= 1

(* C13: a dead holder is seen to be dead, except while its slot's generation is about to change. *)
DeadHolderIsSeen ==
    holder # Nil /\ Working = {} =>
        IsDead(holder) \/ \E p \in Procs : pc[p] = "renew" /\ slot[p] = holder.slot
=============================================================================
