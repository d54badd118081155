// cc: -shared -fPIC

__thread int plugin_calls = 40;

int plugin_run(int amount)
{
    plugin_calls += amount;
    return plugin_calls;
}
