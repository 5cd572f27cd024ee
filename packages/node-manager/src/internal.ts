/** For the other Chainmesh packages. It is not public API. */
export { isLocalIp } from './address-origin.js'
