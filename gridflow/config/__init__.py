"""Config files, variables and the call, merged into parameters and frozen settings."""

from gridflow.config.params import get_parameters, get_params, load_settings, reset, setting_sources

__all__ = ["get_parameters", "get_params", "load_settings", "reset", "setting_sources"]
