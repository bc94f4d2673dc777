-------------------------------- MODULE PMem --------------------------------
(* Persistent memory behind a volatile cache: rules P1, P2, P5, P6 and P10   *)
(* of spec/persistency.md. It knows nothing of file systems; a line may hold *)
(* any value.                                                                *)
(*                                                                           *)
(* Left out: torn stores (P3), clflush (P4), non-temporal stores (P7) and    *)
(* store buffers. Loads see stores at once.                                  *)
EXTENDS Naturals, Sequences, TLC

VARIABLES
    mem,    \* line -> its content as loads see it
    older   \* line -> earlier contents that a power failure may bring back, oldest
            \* first, each with the processes that have flushed the line since.
            \* A line that is durable as it stands is not in the domain.

pm == <<mem, older>>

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

(* P5: clwb covers the stores made so far, by anyone, and nothing is durable yet. *)
FlushLines(p, lines) ==
    /\ older' = [line \in DOMAIN older |->
                    IF line \in lines
                    THEN [i \in DOMAIN older[line] |->
                             [older[line][i] EXCEPT !.flushers = @ \cup {p}]]
                    ELSE older[line]]
    /\ UNCHANGED mem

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

(* P10: the stores of the dead stay visible and unflushed. Their fences never come. *)
Abandon(dead) ==
    /\ older' = [line \in DOMAIN older |->
                    [i \in DOMAIN older[line] |->
                        [older[line][i] EXCEPT !.flushers = @ \ dead]]]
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
