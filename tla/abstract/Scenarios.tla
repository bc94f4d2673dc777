------------------------------ MODULE Scenarios -----------------------------
(* Values for Setup. Its fields:                                             *)
(*   tree     the names at the start, parents first                          *)
(*   script   process -> a sequence of sets; it calls one operation of each  *)
(*   dirs     the ids that are directories, beside the root                  *)
(*   inodes, entries, blocks   how many objects of each kind the volume has  *)
(*   rows, width               rows in a block, and slots in a row           *)
(*   hash     name -> its row in the first block, the second, and so on      *)
(*                                                                           *)
(* Here a block has two rows of one slot. The names a and c share the first  *)
(* row, b and d the second. F and G are files, D and E directories; X, Y and *)
(* the directory N are made on the way.                                      *)
EXTENDS Operations, TLC

R == RootId

Volume(tree, objects, script) == [
    tree |-> tree, script |-> script, dirs |-> {"D", "E", "N"},
    inodes |-> objects[1], entries |-> objects[2], blocks |-> objects[3],
    rows |-> 2, width |-> 1,
    hash |-> [a |-> <<1, 1>>, b |-> <<2, 1>>, c |-> <<1, 2>>, d |-> <<2, 2>>]]

InTurn(ops) == [i \in DOMAIN ops |-> {ops[i]}]
Once(op) == <<{op}>>
OneOf(ops) == <<ops>>

OneFile == <<<<R, "a", "F">>>>
TwoFiles == OneFile \o <<<<R, "b", "G">>>>
TwoLinks == OneFile \o <<<<R, "b", "F">>>>
FileAndDir == OneFile \o <<<<R, "b", "D">>>>
TwoDirs == <<<<R, "a", "D">>, <<R, "b", "E">>>>
FileInEachDir == FileAndDir \o <<<<"D", "a", "G">>>>

-----------------------------------------------------------------------------
(* Create *)

CreateRace == Volume(OneFile, <<3, 3, 1>>, [
    p1 |-> Once(Create(R, "c", "X")),
    p2 |-> OneOf({Create(R, "c", "Y"), Lookup(R, "c")})])

GrowBothRows == Volume(TwoFiles, <<5, 4, 2>>, [
    p1 |-> Once(Create(R, "c", "X")),
    p2 |-> Once(Create(R, "d", "Y"))])

CreateAndLook == Volume(<<>>, <<2, 1, 0>>, [
    p1 |-> Once(Create(R, "a", "X")),
    p2 |-> Once(Lookup(R, "a"))])

(* Delete and link *)

DeleteAndReuse == Volume(OneFile, <<4, 3, 1>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> InTurn(<<Create(R, "b", "X"), Create(R, "c", "Y")>>)])

DeleteRace == Volume(OneFile, <<3, 2, 0>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> <<{Create(R, "b", "X"), Unlink(R, "a")}, {Lookup(R, "a")}>>])

DeleteAndCreate == Volume(OneFile, <<3, 2, 1>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Create(R, "c", "X"))])

DeleteFromBlock == Volume(TwoFiles \o <<<<R, "c", "F">>>>, <<4, 4, 2>>, [
    p1 |-> Once(Unlink(R, "c")),
    p2 |-> Once(Link(R, "b", R, "d"))])

UnlinkBothNames == Volume(TwoLinks, <<2, 2, 0>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Unlink(R, "b"))])

LinkRace == Volume(TwoLinks, <<2, 3, 1>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> OneOf({Unlink(R, "b"), Link(R, "b", R, "d")})])

UnlinkOneName == Volume(TwoLinks, <<2, 3, 1>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Link(R, "b", R, "c"))])

(* N takes D's inode, so p2 may hold a handle that has gone stale. *)
RmdirRace == Volume(<<<<R, "a", "D">>>>, <<3, 2, 0>>, [
    p1 |-> InTurn(<<Rmdir(R, "a"), Create(R, "a", "N")>>),
    p2 |-> Once(Create("D", "a", "X"))])

(* Rename in one directory *)

RenameAndLook == Volume(OneFile, <<2, 2, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> InTurn(<<Lookup(R, "a"), Lookup(R, "b")>>)])

RenameAndCreate == Volume(OneFile, <<3, 3, 1>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> Once(Create(R, "b", "X"))])

RenameInOneRow == Volume(OneFile, <<2, 2, 1>>, [p1 |-> Once(Rename(R, "a", R, "c"))])

RenameOverInOneRow == Volume(OneFile \o <<<<R, "c", "G">>>>, <<3, 3, 1>>, [
    p1 |-> OneOf({Rename(R, "c", R, "a"), Rename(R, "a", R, "c")})])

(* The entry that the old slot once pointed to is freed and used again. *)
RenameThenReuse == Volume(OneFile, <<2, 2, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> InTurn(<<Unlink(R, "b"), Create(R, "b", "X")>>)])

RenameAlone == Volume(OneFile, <<2, 2, 0>>, [p1 |-> Once(Rename(R, "a", R, "b"))])

ReplaceRace == Volume(TwoFiles, <<3, 3, 1>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> OneOf({Lookup(R, "b"), Rename(R, "b", R, "a")})])

ReplaceDirectory == Volume(TwoDirs, <<4, 4, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> Once(Create("E", "a", "X"))])

WideRows == [Volume(OneFile, <<3, 3, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "c")),
    p2 |-> Once(Create(R, "c", "X"))]) EXCEPT !.width = 2]

(* Rename across directories *)

OppositeMoves == Volume(FileInEachDir, <<4, 4, 0>>, [
    p1 |-> Once(Rename(R, "a", "D", "a")),
    p2 |-> Once(Rename("D", "a", R, "a"))])

DirsIntoEachOther == Volume(TwoDirs, <<3, 4, 0>>, [
    p1 |-> Once(Rename(R, "a", "E", "a")),
    p2 |-> Once(Rename(R, "b", "D", "a"))])

(* The two moves leave different directories, so they share no lock but the tree's. *)
CousinsIntoEachOther == Volume(
    <<<<R, "a", "D">>, <<R, "b", "N">>, <<"N", "a", "E">>>>, <<4, 5, 0>>, [
    p1 |-> Once(Rename(R, "a", "E", "a")),
    p2 |-> Once(Rename("N", "a", "D", "a"))])

TwoMovesOneLog == Volume(
    TwoDirs \o <<<<"D", "a", "F">>, <<"D", "b", "G">>>>, <<5, 6, 1>>, [
    p1 |-> Once(Rename("D", "a", "E", "a")),
    p2 |-> Once(Rename("D", "b", R, "d"))])

(* Waiters and helpers *)

TwoWaiters == Volume(OneFile, <<2, 1, 0>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Unlink(R, "a")),
    p3 |-> Once(Unlink(R, "a"))])

(* p3 only cleans up after the dead. *)
HelperDies == Volume(OneFile, <<2, 1, 0>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Lookup(R, "a")),
    p3 |-> <<>>])

OneWaiter == Volume(OneFile, <<2, 1, 0>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Unlink(R, "a"))])

(* p2 needs the row that p1 leaves, but neither of its names. *)
RenameAndNeighbour == Volume(OneFile, <<3, 3, 1>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> Once(Create(R, "c", "X"))])

HelperOfHelper == Volume(OneFile, <<2, 2, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> Once(Lookup(R, "a")),
    p3 |-> Once(Lookup(R, "b"))])

(* A replacing rename frees two entries, and D goes with the block that it has grown. *)
TwoEntriesAndABlock == Volume(
    <<<<R, "a", "D">>, <<R, "b", "E">>, <<"D", "a", "F">>, <<"D", "c", "F">>>>, <<4, 5, 1>>, [
    p1 |-> InTurn(<<Unlink("D", "a"), Unlink("D", "c"), Rename(R, "b", R, "a")>>),
    p2 |-> Once(Lookup(R, "a"))])

(* All operations *)

Tour == <<
    Create(R, "c", "X"), Link(R, "c", "D", "a"), Rename(R, "c", R, "a"), Unlink("D", "a"),
    Rename(R, "a", "D", "b"), Create(R, "a", "N"), Rename(R, "a", "D", "a"), Lookup("D", "b"),
    Unlink("D", "b")>>

OneProcess == Volume(FileAndDir, <<4, 5, 1>>, [p1 |-> InTurn(Tour)])

(* Fills the volume, then takes a grown directory down again. *)
OneProcessFull == Volume(FileAndDir, <<4, 4, 1>>, [
    p1 |-> InTurn(<<Link(R, "a", "D", "a"), Rename("D", "a", "D", "c"), Create(R, "c", "X"),
                    Unlink("D", "c"), Create(R, "c", "N"), Rmdir(R, "b"), Create("D", "a", "Y")>>)])

Changes(id) == {
    Create("D", "a", id), Unlink(R, "a"), Link(R, "a", "D", "a"), Rmdir(R, "b"),
    Rename(R, "a", R, "c"), Rename(R, "a", "D", "a")}

(* With c in the tree, renaming a to c replaces a file. *)
Mix(changes) == Volume(FileAndDir \o <<<<R, "c", "G">>>>, <<5, 5, 2>>, [
    p1 |-> OneOf(changes \cup {Create("D", "b", "N"), Rename(R, "a", R, "d")}),
    p2 |-> OneOf({Lookup(R, "a"), Unlink(R, "a")})])

Mixed == Mix(Changes("X"))
MixedPublished == Mix(Changes("X") \ {Rmdir(R, "b")})

(* No create: AbstractFs may repeat an operation, and an id must not come back. *)
Reshuffle == Volume(TwoDirs \o <<<<"D", "b", "F">>>>, <<0, 0, 0>>, [
    p1 |-> OneOf({Rename(R, "a", "E", "a"), Rename("E", "a", R, "b"), Link("D", "b", "E", "a")}),
    p2 |-> OneOf({Rename(R, "b", "D", "a"), Rmdir(R, "b"), Unlink("D", "b"),
                  Rename("D", "b", "E", "a"), Rename(R, "a", R, "b")})])

-----------------------------------------------------------------------------
(* For --deep: three processes *)

DeepCreate == Volume(OneFile, <<3, 3, 1>>, [
    p1 |-> Once(Create(R, "c", "X")),
    p2 |-> OneOf({Create(R, "c", "Y"), Create(R, "b", "Y")}),
    p3 |-> Once(Lookup(R, "c"))])

DeepDelete == Volume(TwoLinks, <<3, 3, 0>>, [
    p1 |-> Once(Unlink(R, "a")),
    p2 |-> Once(Unlink(R, "b")),
    p3 |-> Once(Create(R, "a", "X"))])

DeepRename == Volume(TwoFiles, <<3, 3, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> Once(Rename(R, "b", R, "a")),
    p3 |-> Once(Lookup(R, "a"))])

DeepCrossRename == Volume(TwoDirs, <<3, 3, 0>>, [
    p1 |-> Once(Rename(R, "a", "E", "a")),
    p2 |-> Once(Rename(R, "b", "D", "a")),
    p3 |-> Once(Rmdir(R, "b"))])

EveryKind(file) == Changes(file) \cup {
    Create(R, "c", file), Rename(R, "b", R, "c"), Rename(R, "b", R, "a"), Lookup("D", "a")}

DeepPairs == Volume(FileAndDir, <<4, 4, 1>>, [
    p1 |-> OneOf(EveryKind("X") \cup {Create("D", "a", "N")}),
    p2 |-> OneOf(EveryKind("Y"))])

DeepMixed == Volume(FileAndDir, <<4, 4, 1>>, [
    p1 |-> OneOf(Changes("X")),
    p2 |-> OneOf({Unlink(R, "a"), Rmdir(R, "b")}),
    p3 |-> Once(Lookup("D", "a"))])
=============================================================================
