/// <reference types="node" preserve="true" />
/** All that a user's own libp2p host needs. It loads no native module, and no HTTP server. */
export * from '@chainmesh/zmq'
export * from './plugins-browser.js'
