weft_add_test(verify SOURCES damage_test.cpp formula_test.cpp proofs_test.cpp LIBRARIES weft_schedules fmt::fmt)
