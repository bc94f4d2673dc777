----------------------------- MODULE Operations -----------------------------
(* What each operation means on a tree of names.                             *)
(*                                                                           *)
(* A file or directory has an id that is never used again: think of an inode *)
(* number with its generation. A tree is a set of <<directory id, name, id>>.*)
(* A place is <<directory id, name>>, as in the *at system calls: resolving  *)
(* a longer path is a series of lookups. Data, permissions, symbolic links,  *)
(* readdir and open descriptors are left out.                                *)
EXTENDS Naturals, Sequences, FiniteSets

CONSTANTS
    Nil,    \* a model value
    Setup   \* the processes, their scripts and the volume; Scenarios lists the fields

Procs == DOMAIN Setup.script
RootId == "root"
DirIds == Setup.dirs \cup {RootId}

OrNil(set) == {Nil} \cup set
Names == DOMAIN Setup.hash
Ids == STRING
Results == STRING   \* "ok", the name of an error, or the id that a lookup found
Kinds == {"create", "unlink", "rmdir", "lookup", "link", "rename"}
Trees == SUBSET (DirIds \X Names \X Ids)
Calls == [kind : Kinds, from : OrNil(DirIds \X Names), to : OrNil(DirIds \X Names), id : OrNil(Ids)]
Worlds == [tree : Trees, result : [Procs -> OrNil(Results)]]

Range(f) == {f[x] : x \in DOMAIN f}
InitialTree == Range(Setup.tree)

Op(kind, from, to, id) == [kind |-> kind, from |-> from, to |-> to, id |-> id]

Create(dir, name, id) == Op("create", Nil, <<dir, name>>, id)   \* mkdir if id \in DirIds
Unlink(dir, name) == Op("unlink", <<dir, name>>, Nil, Nil)
Rmdir(dir, name) == Op("rmdir", <<dir, name>>, Nil, Nil)
Lookup(dir, name) == Op("lookup", <<dir, name>>, Nil, Nil)
Link(dir, name, toDir, toName) == Op("link", <<dir, name>>, <<toDir, toName>>, Nil)
Rename(dir, name, toDir, toName) == Op("rename", <<dir, name>>, <<toDir, toName>>, Nil)

IsCross(op) == op.kind = "rename" /\ op.from[1] # op.to[1]

(* The result of `op`, given these facts:                                    *)
(*   gone      one of its directories does not exist                         *)
(*   source    the id at op.from, or Nil;  target: the same for op.to        *)
(*   occupied  the directory that it would remove or replace has entries     *)
(*   inside    op.to lies within the source                                  *)
Verdict(op, gone, source, target, occupied, inside) ==
    IF gone \/ (op.from # Nil /\ source = Nil) THEN "ENOENT"
    ELSE CASE op.kind = "lookup" -> source
           [] op.kind = "create" -> IF target # Nil THEN "EEXIST" ELSE "ok"
           [] op.kind = "link" ->
                IF target # Nil THEN "EEXIST" ELSE IF source \in DirIds THEN "EPERM" ELSE "ok"
           [] op.kind = "unlink" -> IF source \in DirIds THEN "EISDIR" ELSE "ok"
           [] op.kind = "rmdir" ->
                IF source \notin DirIds THEN "ENOTDIR" ELSE IF occupied THEN "ENOTEMPTY" ELSE "ok"
           [] op.kind = "rename" ->
                IF source \in DirIds /\ inside THEN "EINVAL"
                ELSE IF target \in {Nil, source} THEN "ok"
                ELSE IF source \notin DirIds THEN (IF target \in DirIds THEN "EISDIR" ELSE "ok")
                ELSE IF target \notin DirIds THEN "ENOTDIR"
                ELSE IF occupied THEN "ENOTEMPTY" ELSE "ok"

Named(tree, place) == {t \in tree : <<t[1], t[2]>> = place}

IdAt(tree, place) ==
    IF place = Nil \/ Named(tree, place) = {} THEN Nil
    ELSE (CHOOSE t \in Named(tree, place) : TRUE)[3]

RECURSIVE Subtree(_, _)
Subtree(tree, ids) ==
    LET more == ids \cup {t[3] : t \in {u \in tree : u[1] \in ids}}
    IN IF more = ids THEN ids ELSE Subtree(tree, more)

Inside(tree, dir, id) == dir \in Subtree(tree, {id})

ResultOf(tree, op) ==
    LET source == IdAt(tree, op.from)
        target == IdAt(tree, op.to)
        Missing(place) == place # Nil /\ place[1] # RootId /\ \A t \in tree : t[3] # place[1]
        removed == IF op.kind = "rmdir" THEN source ELSE target
    IN Verdict(op, Missing(op.from) \/ Missing(op.to), source, target,
               \E t \in tree : t[1] = removed, Inside(tree, op.to[1], source))

TreeAfter(tree, op) ==
    LET source == IdAt(tree, op.from)
        At(id) == {<<op.to[1], op.to[2], id>>}
    IN IF op.kind = "lookup" \/ ResultOf(tree, op) # "ok" THEN tree
       ELSE CASE op.kind = "create" -> tree \cup At(op.id)
              [] op.kind = "link" -> tree \cup At(source)
              [] op.kind \in {"unlink", "rmdir"} -> tree \ Named(tree, op.from)
              [] op.kind = "rename" ->
                    IF IdAt(tree, op.to) = source THEN tree
                    ELSE (tree \ (Named(tree, op.from) \cup Named(tree, op.to))) \cup At(source)

(* An operation that adds a name may also fail for want of space, changing nothing. *)
MayRunOutOfSpace(op) == op.to # Nil
=============================================================================
