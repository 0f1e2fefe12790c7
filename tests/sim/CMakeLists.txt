weir_add_test(test_sim calls.c capture.c comm_states.c comms.c graphs.c memory.c model.c operations.c pacer.c pair.c
              races.c rig.c routes.c time.c zero_copy.c)
