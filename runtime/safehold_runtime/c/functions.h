/* The twins of smooth.py, for finite arguments. NaN means "undefined here". */
#ifndef SH_FUNCTIONS_H
#define SH_FUNCTIONS_H

float sh_exp(float x);
float sh_log(float x);
float sh_erf(float x);
float sh_sigmoid(float x);
float sh_tanh(float x);
float sh_sin(float x);
float sh_cos(float x);

#endif
