/** The parts of the node state that intake uses. They are not public API. */
export { NodeStateService } from './node-state-service.js'
