/// <reference types="node" preserve="true" />
export * from '@chainmesh/zmq/messages'
