---------------------------- MODULE TraceHardened ---------------------------
(* Code to spec: the mapping from recorded steps to the actions of Hardened. *)
(* The traces are followed as those of `crashline conform` are.              *)
(*                                                                           *)
(* A step of a trace has the fields                                          *)
(*   action, by   what the library said that it would do, and who            *)
(*   op           for Call, the operation; for Return, its result            *)
(*   stores       each line that an instruction stored to -> its new content *)
(*   flushed      the lines that the process has flushed since it last       *)
(*                stored to them, and since its last Fence                   *)
(*   fenced       whether the step had an sfence                             *)
(*   locks        the words of the locks afterwards                          *)
(* Flushes and fences beyond the spec's only make lines durable sooner,      *)
(* which eviction may do anyway.                                             *)
EXTENDS TraceBase, CrashlineValidation

CONSTANT Starts   \* see StartFrom. A trace's start is the number of one

(* For Choices and Candidates. *)
RecordedChoice(p) == {CrashlineComing.op}
AnyFree(list) == FreeIn(Starts[CrashlineStart], list)

(* The library also zeroes the log of a directory that it frees. The spec    *)
(* leaves that to whoever takes the inode next, and nobody reads it between. *)
StoresMatch(step) ==
    /\ \A line \in DOMAIN step.stores :
          \/ mem'[line] = step.stores[line]
          \/ step.action = "Free_Zero" /\ line[2] = "log" /\ step.stores[line] = Blank[line]
    /\ IF DOMAIN step.stores = {} THEN mem' = mem
       ELSE \A line \in Lines : line \in DOMAIN step.stores \/ mem'[line] = mem[line]

Matches(step) ==
    /\ CASE step.action = "Flush" -> local[step.by].wrote \subseteq step.flushed
         [] step.action = "Recover_FlushRows" -> RowLines \cap DOMAIN older \subseteq step.flushed
         [] step.action = "Fence" -> step.fenced
         [] step.action = "Return" -> result[step.by] = step.op
         [] OTHER -> TRUE
    /\ StoresMatch(step)
    /\ Held(lock') = step.locks

TraceInit == StartFrom(Starts[CrashlineStart])

Match(step) ==
    IF step.action = "End" THEN (\A p \in Actors : ~Busy(p)) /\ UNCHANGED vars
    ELSE /\ IF step.action = "PowerOn" THEN mem' = step.stores @@ mem ELSE TRUE
         /\ Take(step.action, step.by)
         /\ Matches(step) = TRUE

(* What the model has next for the process whose step is coming. *)
Expected ==
    IF CrashlineHasMore /\ CrashlineComing.by \in Actors THEN todo[CrashlineComing.by][1][1] ELSE "Idle"

(* The steps so far decide all else. *)
TraceView == <<crashlinePosition, todo, job, status>>
=============================================================================
