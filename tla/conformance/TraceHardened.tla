---------------------------- MODULE TraceHardened ---------------------------
(* Code to spec: is each recorded trace a behaviour of Hardened? Every state *)
(* that TLC reaches is printed, and a trace passes if its last one is.       *)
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
EXTENDS TraceBase

CONSTANTS
    Starts,     \* see StartFrom
    Recorded,   \* the distinct steps
    Traces      \* each has the numbers of a `start` and of its `steps`, and may be `judged`

VARIABLES
    trace,     \* its number
    consumed   \* how many of its steps have been matched

TraceTypeOK == trace \in DOMAIN Traces /\ consumed \in 0..Len(Traces[trace].steps)

This == Traces[trace]
Coming == Recorded[This.steps[consumed + 1]]

(* For Choices and Candidates. *)
RecordedChoice(p) == {Coming.op}
AnyFree(list) == FreeIn(Starts[This.start], list)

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

TraceInit == trace \in DOMAIN Traces /\ consumed = 0 /\ StartFrom(Starts[This.start])

TraceNext ==
    /\ consumed < Len(This.steps) /\ consumed' = consumed + 1 /\ UNCHANGED trace
    /\ IF Coming.action = "End" THEN (\A p \in Actors : ~Busy(p)) /\ UNCHANGED vars
       ELSE /\ IF Coming.action = "PowerOn" THEN mem' = Coming.stores @@ mem ELSE TRUE
            /\ Take(Coming.action, Coming.by)
            /\ Matches(Coming) = TRUE

Printed ==
    PrintT(ToString(<<"reached", trace, consumed, IF This.judged THEN Broken ELSE {},
                      IF consumed < Len(This.steps) /\ Coming.by \in Actors
                      THEN todo[Coming.by][1][1] ELSE "Idle">>))

(* The steps so far decide all else. *)
TraceView == <<trace, consumed, todo, job, status>>
=============================================================================
