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

SameName == Volume(<<>>, <<3, 2, 1>>, [
    p1 |-> Once(Create(R, "a", "X")),
    p2 |-> Once(Create(R, "a", "Y"))])

SameNameThrice == Volume(<<>>, <<4, 3, 2>>, [
    p1 |-> Once(Create(R, "a", "X")),
    p2 |-> Once(Create(R, "a", "Y")),
    p3 |-> Once(Create(R, "a", "Z"))])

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

RmdirRace == Volume(<<<<R, "a", "D">>>>, <<3, 2, 0>>, [
    p1 |-> Once(Rmdir(R, "a")),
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

RenameAlone == Volume(OneFile, <<2, 2, 0>>, [p1 |-> Once(Rename(R, "a", R, "b"))])

ReplaceRace == Volume(TwoFiles, <<3, 3, 1>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> OneOf({Lookup(R, "b"), Rename(R, "b", R, "a")})])

ReplaceAndUnlink == Volume(TwoFiles, <<3, 3, 0>>, [
    p1 |-> Once(Rename(R, "a", R, "b")),
    p2 |-> Once(Unlink(R, "a"))])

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

Mixed == Volume(FileAndDir, <<4, 4, 1>>, [
    p1 |-> OneOf(Changes("X")),
    p2 |-> OneOf({Lookup(R, "a"), Unlink(R, "a")})])

MixedPublished == Volume(FileAndDir, <<4, 4, 2>>, [
    p1 |-> OneOf(Changes("X") \ {Rmdir(R, "b")}),
    p2 |-> OneOf({Lookup(R, "a"), Unlink(R, "a")})])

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
    p3 |-> InTurn(<<Lookup(R, "a"), Lookup(R, "b")>>)])

DeepCrossRename == Volume(TwoDirs, <<3, 3, 0>>, [
    p1 |-> Once(Rename(R, "a", "E", "a")),
    p2 |-> Once(Rename(R, "b", "D", "a")),
    p3 |-> Once(Rmdir(R, "b"))])

DeepMixed == Volume(FileAndDir, <<4, 4, 1>>, [
    p1 |-> OneOf(Changes("X")),
    p2 |-> OneOf({Unlink(R, "a"), Rmdir(R, "b")}),
    p3 |-> Once(Lookup("D", "a"))])
=============================================================================
