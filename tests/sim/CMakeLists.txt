weir_add_test(test_sim calls.c capture.c comms.c memory.c model.c races.c rig.c time.c)
