export { Fault, Session, Yard } from "./client.js";
export { PipelineEngine } from "./engine.js";
