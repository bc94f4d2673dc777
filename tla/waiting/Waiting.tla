------------------------------- MODULE Waiting ------------------------------
(* How a process waits for a lock of Hardened: src/waiting.c, step by step.  *)
(* There Lock is simply not enabled while the lock is held. That is sound if *)
(* a waiter always comes back to look, which is what this module checks.     *)
(*                                                                           *)
(* A waiter sleeps on the holder's wake word, a futex with a flag and a      *)
(* count. An unlock is a plain store, which may linger in the store buffer   *)
(* until the barrier that ends every call. The policy is left open: a waiter *)
(* may spin or sleep as it likes.                                            *)
(*                                                                           *)
(* Left out: a second lock, readers, and all that a helper does but unlock.  *)
EXTENDS Naturals, FiniteSets

CONSTANTS Procs,
          Calls,    \* that they make between them
          Deaths,   \* at most
          Omit,     \* safeguards left out, to show that each is needed
          Nil

Safeguards == {
    "recheck",   \* after setting the flag, a waiter looks at the lock once more
    "ticket",    \* the kernel lets it sleep only if the count has not changed since
    "barrier",   \* the holder reads the flag only once its unlock is visible
    "all",       \* the holder wakes every sleeper, so none depends on another
    "timer"}     \* a sleep has a timeout, for a holder that dies before it wakes anyone

ASSUME Omit \subseteq Safeguards
Has(safeguard) == safeguard \notin Omit

VARIABLES pc,
          lock,       \* its holder in memory, or Nil
          buffered,   \* those whose unlock is not in memory yet
          wanted,     \* the flag of each wake word
          word,       \* the wake word that a process waits on, or whose waiters it has to wake
          stale,      \* those whose wake word has changed since they set its flag
          calls       \* still to be made

vars == <<pc, lock, buffered, wanted, word, stale, calls>>

Labels == {"idle", "look", "ask", "recheck", "sleep", "asleep", "hold", "test", "wake", "dead"}

TypeOK ==
    /\ pc \in [Procs -> Labels]
    /\ lock \in Procs \cup {Nil}
    /\ buffered \subseteq Procs /\ stale \subseteq Procs
    /\ wanted \in [Procs -> BOOLEAN]
    /\ word \in [Procs -> Procs \cup {Nil}]
    /\ calls \in 0..Calls

Dead == {p \in Procs : pc[p] = "dead"}
Goto(p, label) == pc' = [pc EXCEPT ![p] = label]

Init ==
    /\ pc = [p \in Procs |-> "idle"] /\ word = [p \in Procs |-> Nil]
    /\ wanted = [p \in Procs |-> FALSE]
    /\ lock = Nil /\ buffered = {} /\ stale = {} /\ calls = Calls

LookAgain(p) ==
    Goto(p, "look") /\ word' = [word EXCEPT ![p] = Nil] /\ stale' = stale \ {p}

-----------------------------------------------------------------------------
(* The waiter *)

Call(p) ==
    /\ pc[p] = "idle" /\ p \notin buffered /\ calls > 0
    /\ Goto(p, "look") /\ calls' = calls - 1
    /\ UNCHANGED <<lock, buffered, wanted, word, stale>>

Lock(p) ==
    /\ pc[p] = "look" /\ lock = Nil
    /\ Goto(p, "hold") /\ lock' = p /\ word' = [word EXCEPT ![p] = p]
    /\ UNCHANGED <<buffered, wanted, stale, calls>>

(* To spin is to stay at "look". Fairness of this step is the bound on that. *)
Lock_Wait(p) ==
    /\ pc[p] = "look" /\ lock # Nil
    /\ Goto(p, "ask") /\ word' = [word EXCEPT ![p] = lock]
    /\ UNCHANGED <<lock, buffered, wanted, stale, calls>>

(* One locked instruction sets the flag and reads the count. *)
Ask(p) ==
    /\ pc[p] = "ask"
    /\ Goto(p, "recheck") /\ wanted' = [wanted EXCEPT ![word[p]] = TRUE]
    /\ UNCHANGED <<lock, buffered, word, stale, calls>>

Recheck(p) ==
    /\ pc[p] = "recheck"
    /\ IF lock = word[p] \/ ~Has("recheck") THEN Goto(p, "sleep") /\ UNCHANGED <<word, stale>>
       ELSE LookAgain(p)
    /\ UNCHANGED <<lock, buffered, wanted, calls>>

Sleep(p) ==
    /\ pc[p] = "sleep"
    /\ IF p \in stale /\ Has("ticket") THEN LookAgain(p)
       ELSE Goto(p, "asleep") /\ UNCHANGED <<word, stale>>
    /\ UNCHANGED <<lock, buffered, wanted, calls>>

(* It may come at any time. A helper unlocks for the dead, and then wakes its waiters. *)
Timeout(p) ==
    /\ pc[p] = "asleep" /\ Has("timer")
    /\ IF lock = word[p] /\ lock \in Dead
       THEN Goto(p, "test") /\ lock' = Nil /\ stale' = stale \ {p} /\ UNCHANGED word
       ELSE LookAgain(p) /\ UNCHANGED lock
    /\ UNCHANGED <<buffered, wanted, calls>>

-----------------------------------------------------------------------------
(* The holder *)

Unlock(p) ==
    /\ pc[p] = "hold"
    /\ Goto(p, "test") /\ buffered' = buffered \cup {p}
    /\ UNCHANGED <<lock, wanted, word, stale, calls>>

Drain(p) ==
    /\ p \in buffered
    /\ lock' = Nil /\ buffered' = buffered \ {p}
    /\ UNCHANGED <<pc, wanted, word, stale, calls>>

After(p) == IF word[p] = p THEN "idle" ELSE "look"

(* A plain load, and if the flag is set a compare-and-swap, which drains too. *)
TestFlag(p) ==
    /\ pc[p] = "test" /\ (p \in buffered => ~Has("barrier") /\ ~wanted[word[p]])
    /\ IF wanted[word[p]]
       THEN /\ Goto(p, "wake") /\ wanted' = [wanted EXCEPT ![word[p]] = FALSE]
            /\ stale' = stale \cup {q \in Procs : word[q] = word[p] /\ pc[q] \in {"recheck", "sleep"}}
            /\ UNCHANGED word
       ELSE Goto(p, After(p)) /\ word' = [word EXCEPT ![p] = Nil] /\ UNCHANGED <<wanted, stale>>
    /\ UNCHANGED <<lock, buffered, calls>>

Wake(p) ==
    LET sleepers == {q \in Procs : pc[q] = "asleep" /\ word[q] = word[p]}
    IN /\ pc[p] = "wake"
       /\ \E woken \in IF Has("all") \/ sleepers = {} THEN {sleepers} ELSE {{q} : q \in sleepers} :
             /\ pc' = [q \in Procs |-> IF q = p THEN After(p) ELSE IF q \in woken THEN "look" ELSE pc[q]]
             /\ word' = [q \in Procs |-> IF q \in woken \cup {p} THEN Nil ELSE word[q]]
             /\ stale' = stale \ woken
       /\ UNCHANGED <<lock, buffered, wanted, calls>>

-----------------------------------------------------------------------------
(* At any step: also asleep, or between unlocking and waking. *)
Die(p) ==
    /\ pc[p] \notin {"idle", "dead"} /\ p \notin buffered /\ Cardinality(Dead) < Deaths
    /\ Goto(p, "dead") /\ word' = [word EXCEPT ![p] = Nil] /\ stale' = stale \ {p}
    /\ UNCHANGED <<lock, buffered, wanted, calls>>

Step(p) ==
    \/ Lock(p) \/ Lock_Wait(p) \/ Ask(p) \/ Recheck(p) \/ Sleep(p)
    \/ Unlock(p) \/ Drain(p) \/ TestFlag(p) \/ Wake(p)

Next == \E p \in Procs : Call(p) \/ Step(p) \/ Timeout(p) \/ Die(p)

SleepsOnTheDead(p) == pc[p] = "asleep" /\ word[p] \in Dead

(* Nobody may count on a timeout unless the process that it waits for is dead. *)
Spec ==
    /\ Init /\ [][Next]_vars
    /\ \A p \in Procs : WF_vars(Step(p)) /\ WF_vars(SleepsOnTheDead(p) /\ Timeout(p))

(* Whoever sleeps on a live process is going to be woken. *)
NoLostWakeup ==
    \A p \in Procs : pc[p] = "asleep" /\ word[p] \notin Dead =>
        LET holder == word[p]
        IN word[holder] = holder /\ (pc[holder] = "wake" \/ wanted[holder])

Termination == <>[](\A p \in Procs : pc[p] \in {"idle", "dead"})
=============================================================================
