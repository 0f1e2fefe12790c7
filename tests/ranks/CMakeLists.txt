weir_add_test(test_budget budget_ddp.c budget_fsdp.c layer.c ledger.c world.c)
