----------------------------- MODULE Properties -----------------------------
(* What is asked of both protocols. Each property has a bundled model that   *)
(* violates it.                                                              *)
EXTENDS Machine

(* Nothing is under way and no lock is left for a waiter to recover, so what *)
(* is wrong with the volume now stays wrong.                                 *)
Settled == phase = "up" /\ DOMAIN lock = {} /\ \A p \in Procs : ~Busy(p)

(* Calls, returns and the settled tree are those of a behaviour of AbstractFs. *)
Refines ==
    /\ worlds # {}
    /\ Settled => TreeOf(mem) \in {w.tree : w \in worlds}

(* No two processes hold one lock, or work on one operation. *)
MutualExclusion ==
    \A p \in Procs : \A q \in Procs \ {p} :
        /\ local[p].held \cap local[q].held = {}
        /\ local[p].as # Nil => local[p].as # local[q].as /\ (local[p].as = q => ~Busy(q))

(* What the root reaches is valid, and each name is where a lookup finds it. *)
NoDangling ==
    Settled => LET walk == Walk(mem)
               IN /\ \A s \in walk :
                        /\ s.inode # Nil /\ H(mem, s.inode).id # Nil
                        /\ SlotAt(mem, s.pos).mark = Nil
                        /\ Find(mem, s.dir, H(mem, s.entry).name, Nil) = s.pos
                  /\ \A o \in Reached(mem, walk) : H(mem, o).valid

(* An entry has one slot, a directory one entry, and a block one link. *)
NoSharing ==
    Settled => LET walk == Walk(mem)
                   rows == Linked(mem, Below(mem, {Root})) \X Rows
                   links == {line \in rows : mem[line].next # Nil}
               IN /\ \A s, t \in walk :
                        s.entry = t.entry \/ (s.inode = t.inode /\ IsDir(mem, s.inode)) => s = t
                  /\ \A a, b \in links : mem[a].next = mem[b].next => a = b

NoDoubleFree == misfreed = {}

(* A dead process's objects may wait until someone has cleaned up after it. *)
NoLeak ==
    Settled /\ (\A p \in Procs : status[p] # "dead") =>
        LET reached == Reached(mem, Walk(mem))
        IN \A o \in Objects : IF o \in reached THEN ~H(mem, o).dirty ELSE IsFree(mem, o)

LinkCounts ==
    Settled => LET walk == Walk(mem)
               IN \A s \in walk : s.inode # Nil => H(mem, s.inode).links = LinksTo(walk, s.inode)

(* No directory lies below itself, whether or not the root reaches it, and the *)
(* parent words that the test for cycles follows are true.                   *)
NoCycle ==
    Settled => \A d \in {i \in Inodes : IsDir(mem, i) /\ H(mem, i).valid} :
                  /\ d \notin Below(mem, Subdirs(mem, d))
                  /\ \A c \in Subdirs(mem, d) : H(mem, c).parent = d

(* Someone who is busy is not waiting for a live process. This adds to TLC's *)
(* own test for deadlock, which counts a crash as a way out. Nor is a lock   *)
(* left that nobody will release, which would also keep Settled false.       *)
NoCircularWait(waitingSteps) ==
    LET Waits(p) == /\ todo[p][1][1] \in waitingSteps /\ Arg(p) \in DOMAIN lock
                    /\ status[lock[Arg(p)]] = "alive"
    IN /\ (\E p \in Procs : Busy(p)) => \E p \in Procs : Busy(p) /\ ~Waits(p)
       /\ \A l \in DOMAIN lock : Busy(lock[l]) \/ status[lock[l]] = "dead"

(* Under fairness an operation ends, unless its process or the power ends first. *)
Termination == \A p \in Actors : []<>~Busy(p)
=============================================================================
