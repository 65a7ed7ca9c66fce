"""A finished agent: acting, evaluating, saving and animating."""
