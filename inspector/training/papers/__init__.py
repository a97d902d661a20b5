"""Published methods, reproduced on our simulators and scored beside their authors' figures."""
