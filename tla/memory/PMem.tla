-------------------------------- MODULE PMem --------------------------------
(* Persistent memory behind a volatile cache: rules P1, P2, P5 to P8 and P10 *)
(* of spec/persistency.md. It knows nothing of file systems; a line may hold *)
(* any value.                                                                *)
(*                                                                           *)
(* Left out: torn stores (P3), clflush (P4) and store buffers. Loads see     *)
(* stores at once. A non-temporal store is ordered with the other stores to  *)
(* its line, as if they were all to one word.                                *)
EXTENDS Naturals, Sequences, TLC

VARIABLES
    mem,    \* line -> its content as loads see it
    older   \* line -> earlier contents that a power failure may bring back, oldest
            \* first, each with the processes that have flushed the line since.
            \* One that a non-temporal store replaced also has `private`: the
            \* set of that store's process, while it lives.
            \* A line that is durable as it stands is not in the domain.

pm == <<mem, older>>

(* For the TypeOK of a module that has these lines and processes. Holds(line, c) *)
(* says whether the line can have the content c.                                *)
PMemTypeOK(lines, Holds(_, _), procs) ==
    /\ DOMAIN mem = lines /\ \A line \in lines : Holds(line, mem[line])
    /\ DOMAIN older \subseteq lines
    /\ \A line \in DOMAIN older :
          /\ older[line] # <<>>
          /\ \A i \in 1..Len(older[line]) :
                Holds(line, older[line][i].content) /\ older[line][i].flushers \subseteq procs

PMemInit(contents) == mem = contents /\ older = <<>>

History(o, line) == IF line \in DOMAIN o THEN o[line] ELSE <<>>

Trimmed(o) == [line \in {l \in DOMAIN o : o[l] # <<>>} |-> o[line]]

Overwritten(o, lines) ==
    [line \in DOMAIN o \cup lines |->
        IF line \in lines
        THEN Append(History(o, line), [content |-> mem[line], flushers |-> {}])
        ELSE o[line]]

Fenced(p) ==
    Trimmed([line \in DOMAIN older |-> SelectSeq(older[line], LAMBDA v : p \notin v.flushers)])

StoreOver(o, line, content) ==
    /\ mem' = [mem EXCEPT ![line] = content]
    /\ older' = IF content = mem[line] THEN o ELSE Overwritten(o, {line})

(* P2: a line remembers its contents in order, so it keeps a prefix of its stores. *)
Store(line, content) == StoreOver(older, line, content)

(* One store to each line in the domain of `contents`; they persist independently. *)
StoreLines(contents) ==
    /\ mem' = contents @@ mem
    /\ older' = Overwritten(older, {l \in DOMAIN contents : contents[l] # mem[l]})

LOCAL PrivateTo(entry) == IF "private" \in DOMAIN entry THEN entry.private ELSE {}

(* p's next fence will drop each earlier content for which Covered holds. *)
LOCAL Awaiting(p, lines, Covered(_, _)) ==
    [line \in DOMAIN older |->
        IF line \in lines
        THEN [i \in DOMAIN older[line] |->
                 IF Covered(older[line], i)
                 THEN [older[line][i] EXCEPT !.flushers = @ \cup {p}]
                 ELSE older[line][i]]
        ELSE older[line]]

(* P5: clwb covers the stores made so far, by anyone, and nothing is durable yet. *)
(* P7: it reaches another's non-temporal store only through a later store.        *)
FlushLines(p, lines) ==
    LET Reached(entries, i) == \E j \in i..Len(entries) : PrivateTo(entries[j]) \subseteq {p}
    IN older' = Awaiting(p, lines, Reached) /\ UNCHANGED mem

(* P7: durable at p's next fence, with the stores that it supersedes. *)
NonTemporalStore(p, line, content) ==
    LET o == Awaiting(p, {line}, LAMBDA entries, i : TRUE)
        entry == [content |-> mem[line], flushers |-> {p}, private |-> {p}]
    IN /\ mem' = [mem EXCEPT ![line] = content]
       /\ older' = (line :> Append(History(o, line), entry)) @@ o

(* P8: a sync covers every store made before it is called. It returns by FenceBy(p). *)
SyncBegins(p, lines) == older' = Awaiting(p, lines, LAMBDA entries, i : TRUE) /\ UNCHANGED mem

(* P5, P6: a fence completes the flushes of its own process and flushes nothing. *)
FenceBy(p) == older' = Fenced(p) /\ UNCHANGED mem

(* P6: a locked instruction is a fence, and its own store comes after the fence. *)
LockedStore(p, line, content) == StoreOver(Fenced(p), line, content)

(* P1: a store reaches the media unasked. No load can tell, and LoseCache offers *)
(* every content that evictions could have left, so a model may leave this      *)
(* action out and lose no behaviour. MCLitmus runs with and without it.         *)
Evict(line) ==
    /\ line \in DOMAIN older
    /\ older' = Trimmed([older EXCEPT ![line] = Tail(@)])
    /\ UNCHANGED mem

(* P10: the stores of the dead stay visible and unflushed. Their fences never come, *)
(* and any flush now reaches their non-temporal stores.                            *)
Abandon(dead) ==
    /\ older' = [line \in DOMAIN older |->
                    [i \in DOMAIN older[line] |->
                        LET entry == [older[line][i] EXCEPT !.flushers = @ \ dead]
                        IN IF PrivateTo(entry) = {} THEN entry
                           ELSE [entry EXCEPT !.private = @ \ dead]]]
    /\ UNCHANGED mem

Survivors(line) == {mem[line]} \cup {older[line][i].content : i \in DOMAIN older[line]}

RECURSIVE Images(_)
Images(lines) ==
    IF lines = {} THEN {mem}
    ELSE LET line == CHOOSE l \in lines : TRUE
         IN {[m EXCEPT ![line] = c] : m \in Images(lines \ {line}), c \in Survivors(line)}

(* P1, P2: after a power failure each line holds any content that it may hold. *)
LoseCache == mem' \in Images(DOMAIN older) /\ older' = <<>>
=============================================================================
