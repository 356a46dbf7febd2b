# The Python tests render through this program, and compare with Jinja2.
add_executable(render_template render.c)
target_link_libraries(render_template PRIVATE npupack_static)
