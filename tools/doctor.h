/* weir doctor: its arguments. */
#ifndef WEIR_TOOLS_DOCTOR_H
#define WEIR_TOOLS_DOCTOR_H

/* argv[0] is "doctor". Gives the exit status. */
int weir_doctor_main(int argc, char **argv);

#endif
