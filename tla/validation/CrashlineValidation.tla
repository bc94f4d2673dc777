------------------------- MODULE CrashlineValidation -------------------------
(* The position in recorded traces, for `crashline conform` and `fs conform`.  *)
(* harness/crashline/tlc/validating.py joins it with a module that has Init,   *)
(* Match(e) and perhaps Hidden. One search takes all traces, and prints each   *)
(* position that it reaches.                                                   *)
(*                                                                             *)
(* The names begin with Crashline, so that they clash with none of a user's.   *)
LOCAL INSTANCE Naturals
LOCAL INSTANCE Sequences
LOCAL INSTANCE TLC

CONSTANTS
    CrashlineEvent(_),  \* the event with this number
    CrashlineTraces     \* A sequence. Each has the fields
                        \*   events   the numbers of its events
                        \*   parent   0, or the trace from which it branches off
                        \*   after    how many of the parent's events come before its own
                        \*   forks    the positions at which others branch off from it
                        \*   shows    the positions at which the state is printed
                        \*   start    anything, for Init

VARIABLES
    crashlineTrace,    \* its number
    crashlineConsumed  \* how many of its events have been matched

crashlinePosition == <<crashlineTrace, crashlineConsumed>>

LOCAL This == CrashlineTraces[crashlineTrace]

CrashlineStart == This.start
CrashlineHasMore == crashlineConsumed < Len(This.events)
CrashlineComing == CrashlineEvent(This.events[crashlineConsumed + 1])

CrashlineBegins ==
    /\ crashlineTrace \in {t \in DOMAIN CrashlineTraces : CrashlineTraces[t].parent = 0}
    /\ crashlineConsumed = 0

CrashlineConsumes == crashlineConsumed' = crashlineConsumed + 1 /\ UNCHANGED crashlineTrace

CrashlineForks ==
    /\ crashlineConsumed \in This.forks
    /\ crashlineTrace' \in {t \in DOMAIN CrashlineTraces :
                               /\ CrashlineTraces[t].parent = crashlineTrace
                               /\ CrashlineTraces[t].after = crashlineConsumed}
    /\ crashlineConsumed' = 0

(* `broken` is the number of the first invariant that fails, or 0. *)
CrashlineReports(broken) == PrintT(<<"crashline reached", crashlineTrace, crashlineConsumed, broken>>)

CrashlineShows(broken, state) ==
    IF crashlineConsumed \in This.shows
    THEN PrintT(ToString(<<"crashline shows", crashlineTrace, crashlineConsumed, broken, state>>))
    ELSE TRUE

CrashlineMinus(n) == 0 - n
CrashlineUpTo(n) == 0..n
=============================================================================
