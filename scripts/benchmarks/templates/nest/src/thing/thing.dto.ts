export class CreateThingDto { name: string; amount: number; }
export interface Thing { id: number; name: string; amount: number }
