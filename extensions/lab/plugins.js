import { course } from "./course.js";
import { languages } from "./languages.js";
import { saved } from "./saved.js";
import { underline } from "./underline.js";

export const plugins = Object.entries({ course, languages, saved, underline })
  .filter(([, plugin]) => plugin.requires.every(Boolean))
  .map(([name, plugin]) => ({ id: `kernel-playground:${name}`, autoStart: true, ...plugin }));
