target_sources(weir_tools PRIVATE command.c print.c print_json.c print_prometheus.c print_table.c survey.c teams.c)
