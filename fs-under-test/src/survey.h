/* Checking a requested change to a directory, and planning it as a job. */
#ifndef SIMURGH_SURVEY_H
#define SIMURGH_SURVEY_H

#include "paths.h"

struct request {
    enum change change;
    const struct place *from, *to; /* either may be NULL */
    uint32_t mode;                 /* CREATE */
    const char *target;            /* CREATE of a symbolic link */
    struct file *opener;           /* CREATE: pins the new file */
    bool no_replace;               /* RENAME */
};

#define NOTHING_TO_DO 1

/* Fills in the job, and returns 0, NOTHING_TO_DO or an error. */
int survey(struct simurgh *v, const struct request *request, struct job *job, unsigned *new_row);

#endif
