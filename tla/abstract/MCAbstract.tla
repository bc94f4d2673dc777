----------------------------- MODULE MCAbstract -----------------------------
(* Checks AbstractFs itself: whatever it does, its names form a tree.        *)
EXTENDS AbstractFs, Scenarios

IsTree ==
    \A s \in world.tree :
        /\ s[1] \in DirIds /\ s[1] \in Subtree(world.tree, {RootId})
        /\ \A t \in world.tree :
              (s[1] = t[1] /\ s[2] = t[2]) \/ (s[3] = t[3] /\ s[3] \in DirIds) => s = t

NeverInside(tree, dir, id) == FALSE
=============================================================================
