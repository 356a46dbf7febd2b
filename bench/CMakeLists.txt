add_executable(matmul_peers matmul_peers.c)
target_link_libraries(matmul_peers PRIVATE npupack_static ${CMAKE_DL_LIBS})
add_executable(float_product float_product.c)
target_link_libraries(float_product PRIVATE npupack_static)
