/** JupyterLab's own copies of the packages that the plugins import, by name. */
export const borrowed = new Map();
