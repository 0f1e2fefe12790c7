weir_add_test(test_sim races.c rig.c)
