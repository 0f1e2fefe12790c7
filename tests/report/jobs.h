/* A data-parallel job on the simulator, recorded by the library into the working folder. */
#ifndef WEIR_TESTS_REPORT_JOBS_H
#define WEIR_TESTS_REPORT_JOBS_H

enum fault {
    NO_FAULT,
    LEAK,         /* the culprit keeps 16 KiB from every step until the job ends */
    ABSENCE,      /* it leaves before step 31, and the others wait */
    TIMEOUT,      /* the same, and their watchdogs give up */
    EXTRA_BUFFER, /* it takes one more communication buffer in step 21 */
    UNREGISTERED, /* no fault: gradients come from the compute pool */
    IDLE_END      /* no fault: every rank idles for a minute before it exits */
};

/* 40 steps, each with one collective of 8 MiB. */
void run_job(int count, enum fault fault, int culprit);

#endif
