# The assembler embeds these, so the compiler's dependency list leaves them out.
$(BUILD)/core/report/html.o: $(wildcard core/report/html/*)
