------------------------------- MODULE Layout -------------------------------
(* Where things lie in persistent memory, and how to read them.              *)
(*                                                                           *)
(* An object is an inode, a file entry or a hash block. A line is            *)
(* <<object, part>>. Every object has a "head" line, which starts with one   *)
(* word holding the allocator's valid and dirty bits and an owner. A block   *)
(* has rows, one line each: slots of one word, and a link. A directory's     *)
(* first block is counted as part of its inode, and has the "log" line too.  *)
(* A position is <<object, row, index of the slot>>.                         *)
(*                                                                           *)
(* Operators take the memory `m` that they read.                             *)
EXTENDS Operations, TLC

(* TRUE: each row links to a block of its own, where the next part of the    *)
(* hash picks the row. FALSE: a block has one link, kept in its first row,   *)
(* and a name has the same row in every block of the chain.                  *)
CONSTANT SplitRows

Boot == "boot"   \* the first opener, which recovers the whole volume
Actors == Procs \cup {Boot}

Numbered(prefix, n) == [i \in 1..n |-> prefix \o ToString(i)]

InodeList == Numbered("i", Setup.inodes)
EntryList == Numbered("e", Setup.entries)
BlockList == Numbered("b", Setup.blocks)
ObjectList == EntryList \o InodeList \o BlockList
RowList == Numbered("row", Setup.rows)

Inodes == Range(InodeList)
Entries == Range(EntryList)
Blocks == Range(BlockList)
Objects == Range(ObjectList)
Rows == Range(RowList)
Root == InodeList[1]

(* The members of `set` in the order of `list`. *)
InOrder(list, set) == SelectSeq(list, LAMBDA x : x \in set)

Parts(o) ==
    {"head"} \cup (IF o \in Entries THEN {} ELSE Rows) \cup (IF o \in Inodes THEN {"log"} ELSE {})
LinesOf(o) == {<<o, part>> : part \in Parts(o)}
Lines == UNION {LinesOf(o) : o \in Objects}
RowLines == (Inodes \cup Blocks) \X Rows

AllPositions == (Inodes \cup Blocks) \X Rows \X (1..Setup.width)
Slots == [entry : Entries, mark : {Nil, "rename", "move"}]

RowContents == [slots : [1..Setup.width -> OrNil(Slots)], next : OrNil(Blocks)]
LogContents == [toDir : OrNil(Inodes), toName : OrNil(Names), dirty : BOOLEAN, renaming : BOOLEAN]

Owners == OrNil(Actors)
InodeHeads == [valid : BOOLEAN, dirty : BOOLEAN, owner : Owners,
               id : OrNil(Ids), links : Nat, parent : OrNil(Inodes)]
EntryHeads == [valid : BOOLEAN, dirty : BOOLEAN, owner : Owners,
               name : OrNil(Names), inode : OrNil(Inodes)]
BlockHeads == [valid : BOOLEAN, dirty : BOOLEAN, owner : Owners]

CanHold(line, content) ==
    CASE line[2] = "log" -> content \in LogContents
      [] line[2] # "head" -> content \in RowContents
      [] line[1] \in Inodes -> content \in InodeHeads
      [] line[1] \in Entries -> content \in EntryHeads
      [] OTHER -> content \in BlockHeads

NoBits == [valid |-> FALSE, dirty |-> FALSE, owner |-> Nil]

Blank == [line \in Lines |->
    CASE line[2] \in Rows -> [slots |-> [k \in 1..Setup.width |-> Nil], next |-> Nil]
      [] line[2] = "log" -> [toDir |-> Nil, toName |-> Nil, dirty |-> FALSE, renaming |-> FALSE]
      [] line[2] = "head" ->
            NoBits @@ (IF line[1] \in Inodes THEN [id |-> Nil, links |-> 0, parent |-> Nil]
                       ELSE IF line[1] \in Entries THEN [name |-> Nil, inode |-> Nil]
                       ELSE <<>>)]

Slot(entry, mark) == [entry |-> entry, mark |-> mark]

H(m, o) == m[<<o, "head">>]
IsFree(m, o) == ~H(m, o).valid /\ ~H(m, o).dirty
IsDir(m, i) == i # Nil /\ H(m, i).id \in DirIds
WithBits(head, valid, dirty, owner) ==
    [head EXCEPT !.valid = valid, !.dirty = dirty, !.owner = owner]

LineOf(pos) == <<pos[1], pos[2]>>
SlotAt(m, pos) == m[LineOf(pos)].slots[pos[3]]
EntryAt(m, pos) == IF pos = Nil THEN Nil ELSE SlotAt(m, pos).entry
InodeOf(m, entry) == IF entry = Nil THEN Nil ELSE H(m, entry).inode

-----------------------------------------------------------------------------
(* One name in one directory *)

RowOf(name, level) ==
    LET hash == Setup.hash[name]
    IN RowList[hash[IF SplitRows /\ level <= Len(hash) THEN level ELSE 1]]

LinkLine(line) == IF SplitRows THEN line ELSE <<line[1], RowList[1]>>

RECURSIVE ChainFrom(_, _, _, _)
ChainFrom(m, block, name, level) ==
    IF block = Nil \/ level > Setup.blocks + 1 THEN <<>>
    ELSE LET line == <<block, RowOf(name, level)>>
         IN <<line>> \o ChainFrom(m, m[LinkLine(line)].next, name, level + 1)

(* The rows, and then the positions, that may hold `name`, first block first. *)
Chain(m, dir, name) == ChainFrom(m, dir, name, 1)

Positions(m, dir, name) ==
    LET chain == Chain(m, dir, name)
        w == Setup.width
    IN [i \in 1..(Len(chain) * w) |-> Append(chain[(i - 1) \div w + 1], ((i - 1) % w) + 1)]

First(list) == IF list = <<>> THEN Nil ELSE list[1]

Bears(m, entry, name) == H(m, entry).valid /\ H(m, entry).name = name

(* The position of `name`, leaving out the position `except`; or Nil. *)
Find(m, dir, name, except) ==
    First(SelectSeq(Positions(m, dir, name),
                    LAMBDA pos : /\ pos # except /\ SlotAt(m, pos) # Nil
                                 /\ Bears(m, EntryAt(m, pos), name)))

Vacancy(m, dir, name) ==
    First(SelectSeq(Positions(m, dir, name), LAMBDA pos : SlotAt(m, pos) = Nil))

(* The entry at `pos` has a name that does not hash there. *)
Misplaced(m, dir, pos) ==
    LET name == H(m, EntryAt(m, pos)).name
    IN name # Nil /\ LineOf(pos) \notin Range(Chain(m, dir, name))

-----------------------------------------------------------------------------
(* Whole directories and the whole volume *)

RECURSIVE Linked(_, _)
Linked(m, blocks) ==
    LET more == blocks \cup ({m[line].next : line \in blocks \X Rows} \ {Nil})
    IN IF more = blocks THEN blocks ELSE Linked(m, more)

BlocksOf(m, dir) == Linked(m, {dir}) \ {dir}

UsedIn(m, blocks) == {pos \in blocks \X Rows \X (1..Setup.width) : SlotAt(m, pos) # Nil}
Used(m, dir) == UsedIn(m, Linked(m, {dir}))

Children(m, dir) == {InodeOf(m, EntryAt(m, pos)) : pos \in Used(m, dir)} \ {Nil}
Subdirs(m, dir) == {i \in Children(m, dir) : IsDir(m, i)}

RECURSIVE Below(_, _)
Below(m, dirs) ==
    LET more == dirs \cup UNION {Subdirs(m, d) : d \in dirs}
    IN IF more = dirs THEN dirs ELSE Below(m, more)

RECURSIVE Above(_, _)
Above(m, dirs) ==
    LET more == dirs \cup ({H(m, d).parent : d \in dirs} \ {Nil})
    IN IF more = dirs THEN dirs ELSE Above(m, more)

(* The mark phase: one record for each slot that the root reaches. *)
Walk(m) ==
    UNION {{[dir |-> d, pos |-> pos, entry |-> EntryAt(m, pos),
             inode |-> InodeOf(m, EntryAt(m, pos))] : pos \in Used(m, d)} : d \in Below(m, {Root})}

Reached(m, walk) ==
    LET inodes == {Root} \cup ({s.inode : s \in walk} \ {Nil})
    IN inodes \cup {s.entry : s \in walk}
              \cup UNION {BlocksOf(m, d) : d \in {i \in inodes : IsDir(m, i)}}

(* A directory counts as one link; its "." and ".." are not modelled. *)
LinksTo(walk, i) == IF i = Root THEN 1 ELSE Cardinality({s \in walk : s.inode = i})

TreeOf(m) ==
    {<<H(m, s.dir).id, H(m, s.entry).name, IF s.inode = Nil THEN Nil ELSE H(m, s.inode).id>>
        : s \in Walk(m)}

InodeWithId(m, id) == First(SelectSeq(InodeList, LAMBDA i : H(m, i).id = id))

-----------------------------------------------------------------------------
(* The volume that holds Setup.tree *)

FirstFree(m, list) == First(SelectSeq(list, LAMBDA o : IsFree(m, o)))

Live(m, o, fields) == [m EXCEPT ![<<o, "head">>] = fields @@ WithBits(@, TRUE, FALSE, Nil)]

Grown(m, dir, name) ==
    LET chain == Chain(m, dir, name)
        block == FirstFree(m, BlockList)
    IN IF Vacancy(m, dir, name) # Nil THEN m
       ELSE [Live(m, block, <<>>) EXCEPT ![LinkLine(chain[Len(chain)])].next = block]

Added(m, t) ==
    LET dir == InodeWithId(m, t[1])
        inode == IF InodeWithId(m, t[3]) # Nil THEN InodeWithId(m, t[3])
                 ELSE FirstFree(m, InodeList)
        entry == FirstFree(m, EntryList)
        grown == Grown(m, dir, t[2])
        pos == Vacancy(grown, dir, t[2])
        counted == Live(grown, inode, [id |-> t[3], links |-> H(m, inode).links + 1,
                                       parent |-> IF t[3] \in DirIds THEN dir ELSE Nil])
    IN [Live(counted, entry, [name |-> t[2], inode |-> inode])
            EXCEPT ![LineOf(pos)].slots[pos[3]] = Slot(entry, Nil)]

RECURSIVE Filled(_, _)
Filled(m, tree) == IF tree = <<>> THEN m ELSE Filled(TLCEval(Added(m, Head(tree))), Tail(tree))

InitialMemory == Filled(Live(Blank, Root, [id |-> RootId, links |-> 1]), Setup.tree)
=============================================================================
